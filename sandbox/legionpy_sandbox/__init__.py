"""The sandbox: `guest` runs inside the jail, and all else is trusted. No name here is public."""
