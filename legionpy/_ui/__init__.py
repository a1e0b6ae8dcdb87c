"""The web UI behind `legionpy ui`.

A request passes `guard` and reaches a route in `lists`, `pages` or `downloads` (which read the
store) or in `actions` (which hand work to a `desk`). Every page is whole HTML; the script fetches
it again and patches what changed. So a run looks the same whichever process is making it.
"""
