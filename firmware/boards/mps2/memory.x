/* The machine has more of both. These limits make the linker refuse a build that outgrows 256 KB and 192 KB. */
MEMORY {
    FLASH : ORIGIN = 0x00000000, LENGTH = 252K
    STACK : ORIGIN = 0x20000000, LENGTH = 56K
    RAM : ORIGIN = 0x2000E000, LENGTH = 136K
}
SETTINGS = ORIGIN(FLASH) + LENGTH(FLASH);

/* No memory lies below the stack, so outgrowing it cannot pass unnoticed. */
_stack_start = ORIGIN(STACK) + LENGTH(STACK);
_stack_end = ORIGIN(STACK);
