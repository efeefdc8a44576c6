"""Files, text, archives and memory: helpers that know nothing about builds."""
