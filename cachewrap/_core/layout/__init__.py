"""Decides what may move so that a prompt's stable parts come first, and moves it."""
