"""`python -m legionpy`."""

from legionpy._cli import main

if __name__ == "__main__":
    main()
