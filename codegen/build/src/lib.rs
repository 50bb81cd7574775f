//! Generates ringcall services and proxies from `.proto` files, in a build script, without protoc.
//!
//! ```no_run
//! fn main() -> Result<(), ringcall_build::Error> {
//!     ringcall_build::protos(["proto/lookup.proto"])
//!         .protocol("Lookup", "org.example.Lookup", 1)
//!         .idempotent("Lookup", ["find"])
//!         .generate()
//! }
//! ```
//!
//! `ringcall::include_protos!("package")` then includes the result.
#![allow(clippy::needless_doctest_main, reason = "the example is a whole build script")]

mod codecs;
mod comments;
mod error;
mod java;
mod load;
mod names;
mod options;
mod output;
mod packages;
mod plan;
mod reachability;
mod schemas;
mod search_path;
mod service;
mod types;

use std::env;
use std::path::{Path, PathBuf};

#[doc(hidden)]
pub use comments::Comments;
pub use error::Error;
use error::catch_panic;
#[doc(hidden)]
pub use load::{Sources, load, load_texts};
use options::{ExecutionMode, MethodOption};
use plan::ServiceSettings;
use types::TypeSettings;

/// Creates a builder that generates code for `files` and their imports.
pub fn protos(files: impl IntoIterator<Item = impl AsRef<Path>>) -> Builder {
    let files = files.into_iter().map(|file| file.as_ref().to_owned()).collect();
    Builder {
        files,
        includes: Vec::new(),
        out_dir: None,
        settings: ServiceSettings::default(),
        type_settings: TypeSettings::default(),
    }
}

/// The configuration of the generator. Services and methods are identified by their names in the
/// `.proto` file; a service name may include its package.
///
/// A method is queued unless it is made [`spawned`](Self::spawned),
/// [`asynchronous`](Self::asynchronous),
/// [`inline`](Self::inline), [`urgent`](Self::urgent) or [`deferred`](Self::deferred). In each
/// method list, `"*"` selects every method of the service; a list that names a method overrides a
/// conflicting `"*"`.
#[derive(Clone, Debug)]
#[must_use = "nothing happens until `generate` is called"]
pub struct Builder {
    files: Vec<PathBuf>,
    includes: Vec<PathBuf>,
    out_dir: Option<PathBuf>,
    settings: ServiceSettings,
    type_settings: TypeSettings,
}

macro_rules! method_lists {
    ($($(#[$doc:meta])+ $name:ident => $option:expr,)+) => {$(
        $(#[$doc])+
        pub fn $name(
            mut self,
            service: &str,
            methods: impl IntoIterator<Item = impl Into<String>>,
        ) -> Self {
            let options = methods.into_iter().map(|name| (service.into(), name.into(), $option));
            self.settings.method_options.extend(options);
            self
        }
    )+};
}

impl Builder {
    /// Adds `directory` to the import search path. Each file's own directory comes next, and
    /// without any `include` the working directory.
    pub fn include(mut self, directory: impl AsRef<Path>) -> Self {
        self.includes.push(directory.as_ref().to_owned());
        self
    }

    /// Writes the generated files to `directory` instead of Cargo's `OUT_DIR`.
    pub fn out_dir(mut self, directory: impl AsRef<Path>) -> Self {
        self.out_dir = Some(directory.as_ref().to_owned());
        self
    }

    /// Sets the protocol `name` and `version` of `service`, which correspond to Java's
    /// `@ProtocolInfo`. The default is the service's full name, and version 1.
    pub fn protocol(mut self, service: &str, name: &str, version: u64) -> Self {
        self.settings.protocols.push((service.into(), name.into(), version));
        self
    }

    /// Sets the class name of the service's Java interface, if it differs from the protocol name.
    /// Java's `isMethodSupported` sends this name.
    pub fn java_interface(mut self, service: &str, class: &str) -> Self {
        self.settings.java_interfaces.push((service.into(), class.into()));
        self
    }

    /// Adds `attribute`, such as `#[derive(serde::Serialize)]`, to the messages, enums and oneofs
    /// that `path` matches.
    ///
    /// As in prost-build, a path with a leading dot is a fully qualified prefix, any other path is
    /// a suffix, and `"."` matches every type.
    pub fn type_attribute(mut self, path: impl AsRef<str>, attribute: impl AsRef<str>) -> Self {
        self.type_settings.attributes.push((path.as_ref().into(), attribute.as_ref().into()));
        self
    }

    /// Uses the existing types at `rust_path` for the package or type `proto_path`, instead of
    /// generating them.
    ///
    /// `proto_path` starts with a dot, and `rust_path` with `::` or `crate`. A request or response
    /// type must implement `ringcall::protobuf::Message`, as every type from this generator does.
    pub fn extern_path(
        mut self,
        proto_path: impl Into<String>,
        rust_path: impl Into<String>,
    ) -> Self {
        self.type_settings.extern_paths.push((proto_path.into(), rust_path.into()));
        self
    }

    /// Omits the `Debug` implementation of the types that `paths` match, so that a custom one can
    /// redact secrets. Paths match as in [`type_attribute`](Self::type_attribute).
    pub fn skip_debug(mut self, paths: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.type_settings
            .skip_debug
            .extend(paths.into_iter().map(|path| path.as_ref().to_owned()));
        self
    }

    method_lists! {
        /// Makes these methods `async fn`s with `Send` futures, which run on the application's tokio
        /// runtime. This is the mode for tokio libraries.
        spawned => MethodOption::Mode(ExecutionMode::Spawned),
        /// Makes these methods `async fn`s, which run on their core's own runtime. Their futures
        /// need not be `Send`.
        asynchronous => MethodOption::Mode(ExecutionMode::Asynchronous),
        /// Runs these methods on the I/O loop itself. They must take microseconds and never block.
        inline => MethodOption::Mode(ExecutionMode::Inline),
        /// Runs these methods on threads reserved for health checks and administration, so that
        /// they never wait in the call queue. A standby serves them too.
        urgent => MethodOption::Mode(ExecutionMode::Urgent),
        /// Passes these methods a `Reply`, through which any thread can send the response later.
        deferred => MethodOption::Mode(ExecutionMode::Deferred),
        /// Makes these methods asynchronous, and makes server startup fail without io_uring.
        needs_uring => MethodOption::NeedsUring,
        /// Lets a proxy resend these methods, because repeating a call has no further effect.
        idempotent => MethodOption::Idempotent,
        /// Lets a proxy resend these methods, because the server's retry cache runs them once.
        at_most_once => MethodOption::AtMostOnce,
        /// Lets an observer serve these methods once it has reached the caller's state ID. Implies
        /// `idempotent`.
        read_only => MethodOption::ReadOnly,
    }

    /// Writes the code, and tells Cargo to run the build script again when a source changes.
    ///
    /// Fails if an earlier call generated one of the same packages in the same output directory.
    /// Calls may share imported packages.
    pub fn generate(self) -> Result<(), Error> {
        let out_dir = self.out_dir.or_else(|| env::var_os("OUT_DIR").map(PathBuf::from));
        let out_dir = out_dir.ok_or_else(|| {
            Error::new("OUT_DIR is not set: generate from a build script, or call `out_dir`")
        })?;
        let sources = load(&self.files, &self.includes, &[])?;
        for path in &sources.paths {
            println!("cargo::rerun-if-changed={}", path.display());
        }
        let services = self.settings.resolve_services(&sources)?;
        let code_by_package =
            catch_panic(|| packages::generate(&sources, &services, &self.type_settings))?;
        let file_packages = sources.roots.iter().map(|file| file.package_name());
        let service_packages = services.iter().map(|service| service.descriptor.package_name());
        let requested_packages = file_packages.chain(service_packages).collect();
        output::write_packages(&out_dir, code_by_package, &requested_packages)
    }
}
