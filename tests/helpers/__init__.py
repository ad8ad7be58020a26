"""Code that tests share: short ways to write conversations, scripted servers, and real services."""
