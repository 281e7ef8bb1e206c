"""The pages of one repository. All of this runs in the process that `web.builder` starts."""
