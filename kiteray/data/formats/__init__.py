"""The forms that a target can take, each turned into a listing."""
