// What a reviewer has made of each pair. A review is {caption, type, regions}, and is stored under
// the fingerprint of the pair's pictures. Its `regions` are null until the reviewer vouches for them.
// A region is {box, type, object}, and has `own` if the reviewer drew it or chose its type.

const NO_CHANGE = "no_change";
const captioned = pairs.filter((pair) => !pair.error);
const equal = (a, b) => JSON.stringify(a) === JSON.stringify(b);
const tidy = (text) => text.trim().replace(/\s+/g, " ");
const isReviewed = (pair) => Boolean(stored.get(pair.fingerprint));
const current = (pair) => stored.get(pair.fingerprint) ?? { caption: pair.caption, type: pair.type, regions: null };
const isModels = (pair, { caption, type }) => caption === pair.caption && type === pair.type;

// The reviewer's types keep their order, and so their number keys. Unused ones at the end are dropped.
const typesKey = `types ${data.fingerprint}`;
const usedTypes = () => captioned.filter(isReviewed).map((pair) => current(pair).type).filter(Boolean);
const named = stored.get(typesKey) ?? [];
const types = new Set([...data.types, ...named.slice(0, named.findLastIndex((name) => usedTypes().includes(name)) + 1)]);

function collectTypes() {
  const known = types.size;
  for (const name of usedTypes()) types.add(name);
  if (types.size > known) put(typesKey, [...types].slice(data.types.length));
}

const typeName = (text) => (types.has(text) ? text : text.toLowerCase().split(/[\s,;|_-]+/).filter(Boolean).join("_"));

// What the model said of a box may not hold for another sentence or type.
const doubted = (regions) => regions.map((region) => (region.own ? region : { box: region.box }));

// The review that gives a pair this sentence and type. An empty one would teach nothing, and is null.
function revised(pair, old, { caption, type }) {
  let { regions } = old;
  if (regions && (caption !== old.caption || type !== old.type)) regions = equal(regions, pair.regions) ? null : doubted(regions);
  if (isModels(pair, { caption, type }) && pair.drawable && pair.regions.length) regions ??= pair.regions;
  return caption || type || regions ? { caption, type, regions } : null;
}

const save = (pair, review) => commit([[pair.fingerprint, review]]);
const accept = (pair) => save(pair, revised(pair, current(pair), current(pair)));

// Withdraws a pair's review, or brings back the one that was withdrawn.
const withdrawnKey = (pair) => `withdrawn ${pair.fingerprint}`;
function reset(pair) {
  const keys = [pair.fingerprint, withdrawnKey(pair)];
  const [review, withdrawn] = keys.map((key) => stored.get(key));
  if (review || withdrawn) commit([[keys[0], review ? null : withdrawn], [keys[1], review]]);
}

// A sentence that replaces the model's "nothing has changed" probably makes that type untrue.
function withCaption(pair, old, text) {
  const caption = tidy(text);
  const isStale = old.type === NO_CHANGE && isModels(pair, old) && caption && caption !== old.caption;
  return revised(pair, old, { caption, type: isStale ? "" : old.type });
}

// The model's sentence states the model's type, so it goes and returns with that type.
function setType(pair, text) {
  const [type, old] = [typeName(text), current(pair)];
  let { caption } = old;
  if (!type) return;
  if (type === pair.type) caption ||= pair.caption;
  else if (old.type && isModels(pair, old)) caption = "";
  save(pair, revised(pair, old, { caption, type }));
}

function shownRegions(pair) {
  const review = current(pair);
  if (review.type === NO_CHANGE) return [];
  return review.regions ?? (isModels(pair, review) ? pair.regions : doubted(pair.regions));
}

// A box says that something changed, so the first one takes "no change" away.
function setRegions(pair, regions) {
  const old = current(pair);
  const kept = old.type === NO_CHANGE ? { caption: isModels(pair, old) ? "" : old.caption, type: "" } : old;
  save(pair, { ...kept, regions });
}

// The only box of a pair has the pair's type, as has one that the reviewer drew.
const regionType = (region, regions, type) => region.type ?? (region.own || regions.length === 1 ? type : "");

// The English wordings that state a type. "change" is any other change.
const WORDINGS = {
  [NO_CHANGE]: /\b(nothing( has)? changed|no (change|difference)s?|unchanged|identical)\b/,
  add: /\b(appeared|added|arrived|built)\b/,
  drop: /\b(disappeared|removed|missing|gone|vanished|ha(s|ve) left|no longer there)\b/,
  move: /\b(moved|shifted)\b/,
  color: /\b(changed (its )?colou?r|recolou?red|repainted|(turned|became|changed to) (red|orange|yellow|green|blue|purple|pink|brown|black|white|gr[ae]y))\b/,
  texture: /\bchanged (its )?(texture|material)\b/,
  replace: /\breplaced\b/,
  change: /\b(changed|opened|closed|broken|turned|became|now)\b/,
};

// What to look at again before the pair is trained on, or "".
function problem(pair) {
  if (!isReviewed(pair)) return "";
  const { caption, type } = current(pair);
  if (!type) return "no type";
  if (isModels(pair, { caption, type }) && (pair.conditions.length || pair.texts.length)) return ""; // These have any verb.
  const affirmed = caption.toLowerCase().replace(/(\bnot|n['’]t|\bnothing else)( has| been)* \w+/g, "");
  const stated = Object.keys(WORDINGS).filter((name) => WORDINGS[name].test(affirmed));
  const specific = stated.filter((name) => name !== "change");
  const isUsual = type !== "change" && Object.hasOwn(WORDINGS, type);
  const others = type === NO_CHANGE ? stated : isUsual || equal(specific, [NO_CHANGE]) ? specific : [];
  return others.length && !others.includes(type) ? "the sentence contradicts the type" : "";
}
