"""What runs inside the jail. A snippet may come to control all of it, so none of it is trusted."""
