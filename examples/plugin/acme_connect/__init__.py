"""One Tailrace plugin of each kind."""
