//! Finds `.proto` comments, and converts them to Rust doc comments.

use std::collections::HashMap;

use proc_macro2::TokenStream;
use prost_reflect::prost_types::FileDescriptorProto;
use prost_reflect::{DescriptorPool, FileDescriptor};
use quote::quote;

/// The leading comments of a pool's definitions, by file name and descriptor path.
#[derive(Debug)]
pub struct Comments<'a>(HashMap<(&'a str, &'a [i32]), &'a str>);

impl<'a> Comments<'a> {
    /// Indexes the comments of all files in `pool`.
    pub fn new(pool: &'a DescriptorPool) -> Self {
        let mut texts = HashMap::new();
        for file in pool.file_descriptor_protos() {
            for location in file.source_code_info.iter().flat_map(|info| &info.location) {
                if let Some(text) = &location.leading_comments {
                    texts.entry((file.name(), &location.path[..])).or_insert(&**text);
                }
            }
        }
        Self(texts)
    }

    /// Returns the comment above the definition at `path` in `file`, which may be empty.
    pub fn get_text(&self, file: &FileDescriptor, path: &[i32]) -> &'a str {
        self.0.get(&(file.name(), path)).copied().unwrap_or_default()
    }

    /// Returns doc attributes for the definition at `path` in `file`.
    pub(crate) fn generate_docs(&self, file: &FileDescriptor, path: &[i32]) -> TokenStream {
        let text = sanitize_comment(self.get_text(file, path));
        text.lines().map(|line| quote!(#[doc = #line])).collect()
    }
}

/// Returns a copy of `file` with its attached comments sanitized and its detached comments removed.
pub(crate) fn sanitize_file(file: &FileDescriptor) -> FileDescriptorProto {
    let mut file = file.file_descriptor_proto().clone();
    for location in file.source_code_info.iter_mut().flat_map(|info| &mut info.location) {
        location.leading_detached_comments.clear();
        for text in location.leading_comments.iter_mut().chain(&mut location.trailing_comments) {
            *text = sanitize_comment(text);
        }
    }
    file
}

/// Removes Javadoc asterisks, and the indentation and code fences that rustdoc would run as tests.
fn sanitize_comment(comment: &str) -> String {
    let comment = comment.trim_start_matches('*').trim().replace("```", "").replace("~~~", "");
    let lines = comment.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    lines.map(|line| format!(" {line}\n")).collect()
}
