"""The ConfigDict that users edit, and the frozen settings that the rest of the package sees."""
