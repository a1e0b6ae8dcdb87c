"""All that containment depends on. Private to legionpy: no name here is a public API."""
