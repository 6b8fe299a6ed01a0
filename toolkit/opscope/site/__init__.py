"""The course as a static site, which `opscope site` builds. Nothing in this package is public."""
