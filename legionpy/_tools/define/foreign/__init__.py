"""Tools written for other agent frameworks. A framework is touched only once it is loaded."""
