//! The arguments of a call that a log records.

use std::borrow::Cow;

#[derive(Default)]
pub struct Arguments<'a> {
    pub src: Option<Cow<'a, str>>,
    pub dst: Option<Cow<'a, str>>,
    /// The state of the file after the call. Only an audit log has it.
    pub permission: Option<FilePermission<'a>>,
    /// Only an audit log has them.
    pub rename_options: Option<RenameOptions>,
}

impl Arguments<'_> {
    pub fn src(&self) -> Option<&str> {
        self.src.as_deref()
    }

    pub fn dst(&self) -> Option<&str> {
        self.dst.as_deref()
    }
}

#[derive(Clone, Copy)]
pub struct FilePermission<'a> {
    pub owner: &'a str,
    pub group: &'a str,
    pub mode: u32,
}

#[derive(Clone, Copy)]
pub struct RenameOptions {
    pub overwrite: bool,
    pub move_to_trash: bool,
}
