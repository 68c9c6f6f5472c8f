// The reviewer's work in the browser's storage, and the history of its changes.
// Each pair has its own entry, so that two tabs do not overwrite each other's work.

const PREFIX = "medic-review-2 ";
const stored = new Map(); // A copy, which also holds what the browser refuses to store.
const [past, future] = [[], []]; // Each step is a list of [key, value] that would reverse it.

// A browser's settings may forbid storage, and it may be full.
function withStorage(action) {
  try {
    return action(localStorage);
  } catch {
    document.getElementById("unsaved").hidden = false;
  }
}

function put(key, value) {
  stored.set(key, value);
  withStorage((storage) => (value ? storage.setItem(PREFIX + key, JSON.stringify(value)) : storage.removeItem(PREFIX + key)));
}

// Makes a list of changes, and adds their reverse to `history`.
function write(changes, history = []) {
  history.push(changes.map(([key]) => [key, stored.get(key)]));
  for (const [key, value] of changes) put(key, value);
  dispatchEvent(new Event("reviewed"));
}

function commit(changes) {
  future.length = 0;
  write(changes, past);
}

function copyFromStorage(key, text) {
  if (key?.startsWith(PREFIX)) stored.set(key.slice(PREFIX.length), JSON.parse(text));
}

withStorage((storage) => Object.entries(storage).forEach(([key, text]) => copyFromStorage(key, text)));
addEventListener("storage", ({ key, newValue }) => copyFromStorage(key, newValue));
