"""The GRASP protocol and its storage, with no threads or actors."""
