"""Two builds measured in turns, and the policies that choose what to measure next."""
