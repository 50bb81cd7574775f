//! Hadoop's own protocols: the table of a NameNode's methods, and with the cargo feature `hadoop`
//! the messages, proxies and service traits in `hdfs` and `ha`.

#[cfg(feature = "hadoop")]
mod generated;
mod methods;

#[cfg(feature = "hadoop")]
pub use generated::{ha, hdfs};
pub use methods::{
    CLIENT_METHODS, CLIENT_PROTOCOL, HA_PROTOCOL, MethodClass, MethodInfo, find_method,
};
