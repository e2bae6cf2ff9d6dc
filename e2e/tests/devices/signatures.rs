//! The headers that other tools write. The tools themselves would scan the machine's disks or need its drivers.

use crate::steps::{BYTES, write};

pub fn partition_table(device: &str) {
    let first = [0, 0, 0, 0, 0x83, 0, 0, 0, 0, 8, 0, 0, 0, 0, 1, 0];
    write(device, 446, &first);
    write(device, 510, &[0x55, 0xaa]);
}

pub fn luks(device: &str) {
    write(device, 0, b"LUKS\xba\xbe\0\x01aes");
}

/// Version 0.90, which lies near the end and leaves the start blank.
pub fn raid(device: &str) {
    let words = [0xa92b_4efc, 0, 90, 0, 0, 1, 0, 1, 1024_u32];
    write(
        device,
        BYTES - (64 << 10),
        &words.map(u32::to_le_bytes).concat(),
    );
}

pub fn lvm(device: &str) {
    let mut body = [&32_u32.to_le_bytes()[..], b"LVM2 001", &[b'a'; 32]].concat();
    body.resize(492, 0);
    let mut crc = 0xf597_a6cf_u32;
    for byte in &body {
        crc ^= u32::from(*byte);
        for _ in 0..8 {
            crc = (crc >> 1) ^ ((crc & 1) * 0xedb8_8320);
        }
    }
    let label = [
        &b"LABELONE"[..],
        &1_u64.to_le_bytes(),
        &crc.to_le_bytes(),
        &body,
    ];
    write(device, 512, &label.concat());
}
