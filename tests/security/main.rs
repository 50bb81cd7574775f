//! ringcall in a secured cluster: against Hadoop's client and server, with a real KDC.

mod authorization;
mod debug_output;
mod differential;
mod hadoop;
mod high_availability;
mod intercepting_proxy;
mod limits;
mod logins;
mod namenode;
mod programs;
mod realm;
mod rejections;
mod service;
mod settings;
mod tokens;

ringcall::include_protos!("ringcall");

const AUTHENTICATION: &str = "hadoop.security.authentication";
const PROTECTION: &str = "hadoop.rpc.protection";
const LEVELS: [&str; 3] = ["authentication", "integrity", "privacy"];

/// Keys and their values. A later entry overrides an earlier one.
#[derive(Clone, Default)]
struct Settings(Vec<(String, String)>);

impl Settings {
    fn tokens_only(level: &str) -> Self {
        Self::default().with(AUTHENTICATION, "token").with(PROTECTION, level)
    }

    fn with(&self, key: &str, value: impl ToString) -> Self {
        Self([&self.0[..], &[(key.into(), value.to_string())]].concat())
    }

    fn to_configuration(&self) -> ringcall::Configuration {
        let mut conf = ringcall::Configuration::new();
        for (key, value) in &self.0 {
            conf.set(key, value).unwrap();
        }
        conf
    }

    /// Returns `-D` options, for ringcall's programs and the Java ones.
    fn to_args(&self) -> Vec<String> {
        self.0.iter().map(|(key, value)| format!("-D{key}={value}")).collect()
    }

    /// Writes the settings to `core-site.xml` in `directory`.
    fn write_core_site(&self, directory: &std::path::Path) {
        let properties = self.0.iter().map(|(key, value)| {
            format!("<property><name>{key}</name><value>{value}</value></property>\n")
        });
        let file = format!("<configuration>\n{}</configuration>\n", properties.collect::<String>());
        std::fs::write(directory.join("core-site.xml"), file).unwrap();
    }
}
