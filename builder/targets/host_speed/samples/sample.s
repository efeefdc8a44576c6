/* An assembler computes with numbers of its own word size. */
	.data
	.long -1 >> 1
	.quad ~0xff
