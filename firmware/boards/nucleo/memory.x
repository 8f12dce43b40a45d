/* STM32H743ZI. The data lie in AXI SRAM, which the Ethernet and DCMI DMA can reach; the stack has the DTCM. */
MEMORY {
    FLASH : ORIGIN = 0x08000000, LENGTH = 1920K
    STACK : ORIGIN = 0x20000000, LENGTH = 128K
    RAM : ORIGIN = 0x24000000, LENGTH = 512K
}
/* The last sector, which flashing a new image leaves alone. */
SETTINGS = ORIGIN(FLASH) + LENGTH(FLASH);

_stack_start = ORIGIN(STACK) + LENGTH(STACK);
_stack_end = ORIGIN(STACK);
