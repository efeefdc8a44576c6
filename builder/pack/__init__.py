"""Turns a wheelhouse into one file that installs its application."""
