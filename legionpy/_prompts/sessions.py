"""What a model in someone else's loop is told of its session."""

SESSION_ENDED = (
    "[Your earlier session has ended, so its variables and files are gone. This code ran in a new "
    "one. Make again what you need, without redoing anything that has already taken effect.]"
)
SESSION_IS_NEW = (
    "[This is the first code of a new session. Any variables and files that you made before are "
    "gone. Don't redo anything that has already taken effect.]"
)
