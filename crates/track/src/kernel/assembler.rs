//! Assembles the few BPF instructions that the watch needs, so that building Holdfast needs no BPF compiler.

use super::sys;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

/// A call keeps only `R6` to `R9`.
#[derive(Clone, Copy)]
pub enum Register {
    R0 = 0,
    R1 = 1,
    R2 = 2,
    R3 = 3,
    R6 = 6,
    R7 = 7,
    R8 = 8,
    R9 = 9,
    Frame = 10,
}
use Register::{Frame, R0, R1, R2, R3};

#[derive(Clone, Copy)]
pub enum Operand {
    Register(Register),
    Constant(i32),
}

impl From<Register> for Operand {
    fn from(register: Register) -> Self {
        Self::Register(register)
    }
}

impl From<i32> for Operand {
    fn from(constant: i32) -> Self {
        Self::Constant(constant)
    }
}

#[derive(Clone, Copy)]
pub enum Operation {
    Add = 0x07,
    Subtract = 0x17,
    Or = 0x47,
    And = 0x57,
    ShiftLeft = 0x67,
    ShiftRight = 0x77,
    Set = 0xb7,
}

/// Unsigned.
#[derive(Clone, Copy)]
pub enum Condition {
    Equal = 0x15,
    Above = 0x25,
    Unequal = 0x55,
}

#[derive(Clone, Copy)]
pub enum Width {
    Word = 4,
    Long = 8,
}

#[derive(Clone, Copy)]
pub enum Helper {
    LookUp = 1,
    CurrentTask = 35,
    ReadKernel = 113,
}

#[derive(Clone, Copy)]
pub struct Label(usize);

/// The one stack slot, through which helpers take and give values.
const SLOT: i16 = -8;

#[derive(Default)]
pub struct Assembler {
    code: Vec<u64>,
    labels: Vec<usize>,
    jumps: Vec<(usize, Label)>,
}

impl Assembler {
    fn emit(&mut self, opcode: u8, target: Register, source: u8, offset: i16, constant: i32) {
        let registers = source << 4 | target as u8;
        let head = u64::from(opcode) | u64::from(registers) << 8 | u64::from(offset as u16) << 16;
        self.code.push(head | u64::from(constant as u32) << 32);
    }

    fn emit_with(&mut self, opcode: u8, target: Register, operand: Operand) {
        match operand {
            Operand::Register(source) => self.emit(opcode | 0x08, target, source as u8, 0, 0),
            Operand::Constant(constant) => self.emit(opcode, target, 0, 0, constant),
        }
    }

    pub fn label(&mut self) -> Label {
        self.labels.push(0);
        Label(self.labels.len() - 1)
    }

    pub fn place(&mut self, label: Label) {
        self.labels[label.0] = self.code.len();
    }

    pub fn apply(&mut self, operation: Operation, target: Register, operand: impl Into<Operand>) {
        self.emit_with(operation as u8, target, operand.into());
    }

    pub fn set(&mut self, target: Register, operand: impl Into<Operand>) {
        self.apply(Operation::Set, target, operand);
    }

    pub fn set_unsigned(&mut self, target: Register, constant: u32) {
        self.emit(0xb4, target, 0, 0, constant as i32);
    }

    pub fn jump_if(
        &mut self,
        register: Register,
        condition: Condition,
        operand: impl Into<Operand>,
        to: Label,
    ) {
        self.jumps.push((self.code.len(), to));
        self.emit_with(condition as u8, register, operand.into());
    }

    pub fn call(&mut self, helper: Helper) {
        self.emit(0x85, R0, 0, 0, helper as i32);
    }

    pub fn finish_with(&mut self, result: impl Into<Operand>) {
        self.set(R0, result);
        self.emit(0x95, R0, 0, 0, 0);
    }

    /// Only before the first call.
    pub fn argument(&mut self, target: Register, index: i16) {
        self.emit(0x79, target, R1 as u8, 8 * index, 0);
    }

    /// Reads the kernel's memory at `base` plus `offset`.
    pub fn read(&mut self, target: Register, base: Register, offset: i32, width: Width, or: Label) {
        self.set(R3, base);
        self.apply(Operation::Add, R3, offset);
        self.set(R2, width as i32);
        self.point_at_slot(R1);
        self.call(Helper::ReadKernel);
        self.jump_if(R0, Condition::Unequal, 0, or);
        let load = match width {
            Width::Word => 0x61,
            Width::Long => 0x79,
        };
        self.emit(load, target, Frame as u8, SLOT, 0);
    }

    /// Points `R0` at the word of `array` whose index is in `R1`.
    pub fn look_up(&mut self, array: BorrowedFd, or: Label) {
        const MAP_BY_DESCRIPTOR: u8 = 1;
        self.emit(0x63, Frame, R1 as u8, SLOT, 0);
        self.emit(0x18, R1, MAP_BY_DESCRIPTOR, 0, array.as_raw_fd());
        self.code.push(0);
        self.point_at_slot(R2);
        self.call(Helper::LookUp);
        self.jump_if(R0, Condition::Equal, 0, or);
    }

    /// Sets bits in the word that `R0` points at.
    pub fn or_atomically(&mut self, bits: Register) {
        self.emit(0xdb, R0, bits as u8, 0, 0x40);
    }

    fn point_at_slot(&mut self, target: Register) {
        self.set(target, Frame);
        self.apply(Operation::Add, target, i32::from(SLOT));
    }

    pub fn load(mut self) -> io::Result<OwnedFd> {
        for (from, label) in self.jumps {
            let distance = self.labels[label.0].wrapping_sub(from + 1);
            self.code[from] |= u64::from(distance as u16) << 16;
        }
        sys::load_program(&self.code)
    }
}
