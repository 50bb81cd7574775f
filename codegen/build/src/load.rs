//! Reads `.proto` files, descriptor sets and their imports, for the generator and for
//! `ringcall::dynamic`.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use prost_reflect::prost::Message;
use prost_reflect::prost_types::{
    DescriptorProto, FieldDescriptorProto, FileDescriptorProto, FileDescriptorSet,
};
use prost_reflect::{DescriptorPool, FileDescriptor};
use protox::Compiler;
use protox::file::{File, FileResolver, GoogleFileResolver};

use crate::error::{Error, catch_panic};
use crate::search_path::{SearchPath, to_absolute_path};

/// The path that stands for standard input.
const STDIN: &str = "-";

/// Parsed and checked `.proto` files.
#[derive(Clone, Debug)]
pub struct Sources {
    /// Everything that the files and their imports define.
    pub pool: DescriptorPool,
    /// The files that the caller named.
    pub roots: Vec<FileDescriptor>,
    /// Every `.proto` file that was read from the search path.
    pub paths: Vec<PathBuf>,
}

/// Parses `files`, and decodes `descriptor_sets` as protoc's `--descriptor_set_out` writes them.
///
/// A file is a path, a path relative to one of `includes`, or `-` for standard input. Imports are
/// searched in the descriptor sets, in `includes`, in the directories of `files`, and without
/// `includes` in the working directory.
pub fn load(
    files: &[PathBuf],
    includes: &[PathBuf],
    descriptor_sets: &[PathBuf],
) -> Result<Sources, Error> {
    let mut resolver = Resolver::default();
    for include in includes {
        resolver.search_path.add_include(include)?;
    }
    let mut names = Vec::new();
    for path in descriptor_sets {
        for descriptor in decode_descriptor_set(path)? {
            names.push(resolver.preload(allow_equal_json_names(descriptor.into()), path)?);
        }
    }
    let mut paths = Vec::new();
    for file in files {
        let is_stream = fs::metadata(file).is_ok_and(|it| !it.is_file() && !it.is_dir());
        if is_stream || file == STDIN {
            // An import name is a relative path.
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            let parsed = parse_file(&name, &read_input(file)?);
            names.push(resolver.preload(parsed.map_err(convert_error)?, file)?);
        } else {
            let included = resolver.search_path.find_file(file).filter(|_| !file.exists());
            paths.push(to_absolute_path(included.as_ref().unwrap_or(file))?);
        }
    }
    for directory in paths.iter().filter_map(|path| path.parent()) {
        resolver.search_path.add_directory("", directory)?;
    }
    for path in &paths {
        names.push(resolver.search_path.get_import_name(path)?);
    }
    if includes.is_empty() && !files.is_empty() {
        resolver.search_path.add_directory("", Path::new("."))?;
    }
    compile(resolver, &names)
}

/// Parses the file named `root` of `texts`, which holds the name and text of it and its imports.
pub fn load_texts(root: &str, texts: &[(&str, &str)]) -> Result<Sources, Error> {
    let mut resolver = Resolver::default();
    for (name, text) in texts {
        let file = parse_file(name, text.as_bytes()).map_err(convert_error)?;
        resolver.preload(file, Path::new(name))?;
    }
    compile(resolver, &[root.to_owned()])
}

fn compile(resolver: Resolver, names: &[String]) -> Result<Sources, Error> {
    let resolver = Rc::new(resolver);
    let mut compiler = Compiler::with_file_resolver(SharedResolver(resolver.clone()));
    catch_panic(|| compiler.open_files(names).map(drop).map_err(convert_error))?;
    let pool = compiler.descriptor_pool();
    let mut roots = Vec::new();
    for name in names {
        let name = resolver.find_first_name(name).unwrap_or_else(|| name.clone());
        roots.extend(pool.get_file_by_name(&name).filter(|file| !roots.contains(file)));
    }
    let paths = resolver.opened.take().into_values().map(|(_, path)| path).collect();
    Ok(Sources { pool, roots, paths })
}

fn read_input(path: &Path) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    let result = if path == STDIN {
        io::stdin().read_to_end(&mut bytes).map(|_| bytes)
    } else {
        fs::read(path)
    };
    result.map_err(|error| Error::read(path, &error))
}

fn decode_descriptor_set(path: &Path) -> Result<Vec<FileDescriptorProto>, Error> {
    let invalid = |reason: &str| {
        Error::new(format!(
            "{} is not a descriptor set, which `protoc --descriptor_set_out` writes: {reason}",
            path.display()
        ))
    };
    let set = FileDescriptorSet::decode(&read_input(path)?[..])
        .map_err(|reason| invalid(&reason.to_string()))?;
    if set.file.is_empty() {
        return Err(invalid("it holds no file"));
    }
    match set.file.iter().find(|file| file.syntax() == "editions") {
        Some(file) => Err(reject_editions(file.name())),
        None => Ok(set.file),
    }
}

/// Unlike protox's own resolver, accepts a byte order mark, any line ending, and comments in a
/// legacy encoding.
fn parse_file(name: &str, bytes: &[u8]) -> Result<File, protox::Error> {
    // A byte order mark selects the encoding, and invalid sequences become U+FFFD.
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let declares_edition = || {
        let mut suffixes =
            text.lines().filter_map(|line| line.trim_start().strip_prefix("edition"));
        suffixes.any(|suffix| suffix.trim_start().starts_with('='))
    };
    match File::from_source(name, &text) {
        Ok(file) => Ok(allow_equal_json_names(file)),
        Err(_) if declares_edition() => Err(protox::Error::new(reject_editions(name))),
        Err(error) if text.contains(|c: char| c.is_ascii_control() && !c.is_whitespace()) => {
            let reason = format!("{error:?} ({name} is not text; is it a descriptor set?)");
            Err(protox::Error::new(Error::new(reason)))
        }
        Err(error) => Err(error),
    }
}

fn reject_editions(name: &str) -> Error {
    Error::new(format!("{name}: protobuf editions are not supported; use syntax proto2 or proto3"))
}

/// protoc lets proto2 fields such as `user_name` and `userName` share a JSON name, and
/// prost-reflect does not. Each such field gets its own name as its JSON name.
fn allow_equal_json_names(file: File) -> File {
    fn rename_fields(messages: &mut [DescriptorProto]) -> bool {
        let mut is_changed = false;
        for message in messages {
            let json_names: Vec<_> = message.field.iter().map(get_json_name).collect();
            for (field, json_name) in message.field.iter_mut().zip(&json_names) {
                if json_names.iter().filter(|other| *other == json_name).count() > 1 {
                    field.json_name = field.name.clone();
                    is_changed = true;
                }
            }
            is_changed |= rename_fields(&mut message.nested_type);
        }
        is_changed
    }
    let mut descriptor = file.file_descriptor_proto().clone();
    // An unchanged file keeps its source, from which errors get their line numbers.
    let is_changed = descriptor.syntax() != "proto3" && rename_fields(&mut descriptor.message_type);
    if is_changed { descriptor.into() } else { file }
}

fn get_json_name(field: &FieldDescriptorProto) -> String {
    field.json_name.clone().unwrap_or_else(|| {
        let mut words = field.name().split('_');
        let mut json_name = words.next().unwrap_or_default().to_owned();
        for word in words {
            let mut characters = word.chars();
            json_name.extend(characters.next().map(|first| first.to_ascii_uppercase()));
            json_name.extend(characters);
        }
        json_name
    })
}

/// Formats a protox error. Only its `Debug` output has the file, line and column.
fn convert_error(error: protox::Error) -> Error {
    let hint = if error.is_file_not_found() {
        " (add its directory to the includes, or write a descriptor set with --include_imports)"
    } else {
        ""
    };
    let text = format!("{error:?}{hint}");
    // An error at the end of a file has no position, and then no file name either.
    let missing_name = error.file().filter(|file| !text.contains(file));
    Error::new(missing_name.map(|file| format!("{file}: {text}")).unwrap_or(text))
}

/// Finds files by import name.
#[derive(Default)]
struct Resolver {
    /// Files that are not in the search path, by name.
    preloaded: HashMap<String, File>,
    search_path: SearchPath,
    /// By canonical path, the name and path of each file that has been read from the search path.
    opened: RefCell<BTreeMap<PathBuf, (String, PathBuf)>>,
}

impl Resolver {
    /// Adds `file`, which was read from `origin`, and returns its name.
    fn preload(&mut self, file: File, origin: &Path) -> Result<String, Error> {
        let name = file.name().to_owned();
        let get_definitions = |file: &File| FileDescriptorProto {
            source_code_info: None,
            ..file.file_descriptor_proto().clone()
        };
        match self.preloaded.insert(name.clone(), file) {
            Some(earlier)
                if get_definitions(&earlier) != get_definitions(&self.preloaded[&name]) =>
            {
                Err(Error::new(format!("{} holds a second, different {name}", origin.display())))
            }
            _ => Ok(name),
        }
    }

    /// Returns the name under which the file that `name` refers to was first opened.
    fn find_first_name(&self, name: &str) -> Option<String> {
        let path = self.search_path.find_file(name)?.canonicalize().ok()?;
        self.opened.borrow().get(&path).map(|(name, _)| name.clone())
    }

    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        if let Some(file) = self.preloaded.get(name) {
            return Ok(file.clone());
        }
        // A file that two directories of the search path contain is defined once.
        if let Some(first_name) = self.find_first_name(name) {
            return Ok(File::from(FileDescriptorProto {
                name: Some(name.to_owned()),
                dependency: vec![first_name],
                public_dependency: vec![0],
                ..FileDescriptorProto::default()
            }));
        }
        let Some(path) = self.search_path.find_file(name) else {
            return GoogleFileResolver::new().open_file(name);
        };
        let bytes = read_input(&path).map_err(protox::Error::new)?;
        let canonical_path = path.canonicalize().map_err(protox::Error::new)?;
        self.opened.borrow_mut().insert(canonical_path, (name.to_owned(), path));
        parse_file(name, &bytes)
    }
}

/// The compiler's handle of a resolver, whose record of opened files outlives the compilation.
struct SharedResolver(Rc<Resolver>);

impl FileResolver for SharedResolver {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        self.0.open_file(name)
    }
}
