//! Fetches pages from the server at `--admin`.

use std::time::Duration;

use anyhow::{Context, Result};
use ureq::Agent;
use ureq::http::StatusCode;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_PAGE_BYTES: u64 = 64 << 20;

#[derive(Clone)]
pub struct HttpClient {
    agent: Agent,
    address: String,
}

impl HttpClient {
    pub fn new(address: &str) -> Self {
        // The server is contacted directly, regardless of proxy variables in the environment.
        let config = Agent::config_builder()
            .timeout_global(Some(REQUEST_TIMEOUT))
            .proxy(None)
            .max_redirects(0)
            .max_idle_connections(0)
            .http_status_as_error(false)
            .build();
        Self { agent: config.into(), address: address.into() }
    }

    pub fn format_url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    pub fn fetch_page(&self, path: &str) -> Result<(StatusCode, String)> {
        let url = self.format_url(path);
        let page = self.agent.get(&url).call().and_then(|mut response| {
            let body = response.body_mut().with_config().limit(MAX_PAGE_BYTES).read_to_string()?;
            Ok((response.status(), body))
        });
        page.with_context(|| format!("cannot read {url}"))
    }
}
