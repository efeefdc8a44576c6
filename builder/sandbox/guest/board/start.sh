# Starts a board's virtual machine. It runs on the host's CPU, in a sandbox.
# The arguments are QEMU and its options for the hardware.
set -eu
cd /machine
exec 2>errors

# The guest gets a copy of its files, and so cannot change the host's.
mke2fs -q -t ext4 -b 4096 -m 0 -O ^has_journal,^metadata_csum,^resize_inode \
  -E assume_storage_prezeroed=1,nodiscard,no_copy_xattrs -d /system disk "$DISK_SIZE" >&2

{
  (cd /kernel/initramfs && busybox find . | busybox cpio -o -H newc)
  (cd /.builder/board && echo init | busybox cpio -o -H newc)
  (cd own && busybox find . | busybox cpio -o -H newc)
} >initramfs 2>/dev/null

"$@" -machine dumpdtb=tree >/dev/null 2>&1
fdtput -t s tree / model "$MODEL"
fdtput -t s tree / compatible $COMPATIBLE
fdtput -t s tree / serial-number "$SERIAL"
fdtput -p -t x tree /system linux,revision "$REVISION"

exec "$@" -dtb tree -kernel /kernel/image -initrd initramfs -append "$COMMAND_LINE" \
  -serial file:console -no-reboot \
  -drive file=disk,format=raw,if=none,id=disk,cache=unsafe,werror=report \
  -device virtio-blk-pci,drive=disk,num-queues=1 \
  -device virtio-serial-pci,max_ports=2 -chardev stdio,id=host,signal=off \
  -device virtserialport,chardev=host
