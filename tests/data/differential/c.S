#define HALF(x) ((x) >> 1)
	.data
	.global table
table:	.long HALF(-1), __SIZEOF_LONG__
	.quad ~0xff
	.section .note.GNU-stack,"",%progbits
