void report(int);
int outer(void);
int main(int count, char **words) { report(count); return outer() < 0; }
