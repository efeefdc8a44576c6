int puts(const char *); int one(void) { return puts("one"); }
