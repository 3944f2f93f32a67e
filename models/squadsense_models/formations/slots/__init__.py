"""Where each member of a squad should stand: `layouts` of the shapes, their `fitting`, and the `seating` that lasts."""
