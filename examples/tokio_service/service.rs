//! The two services, and the interceptor that authorizes the callers of `Catalog`.

use std::sync::Arc;

use prometheus_client::metrics::counter::Counter;
use ringcall::{Call, Error, Interceptor, Lookup, Payload, RemoteException, class};

use crate::pool::Pool;

ringcall::include_protos!("catalog");

/// The caller's team, which [`Authorization`] attaches to each call.
#[derive(Clone)]
struct Team(String);

pub struct PooledCatalog {
    pub pool: Arc<Pool>,
    pub miss_count: Counter,
}

pub struct StaticDirectory;

/// Rejects the users that the directory does not know, and writes an audit log.
pub struct Authorization {
    directory: DirectoryProxy,
}

impl Catalog for PooledCatalog {
    async fn find_owner(
        &self,
        call: &Call,
        request: FindOwnerRequest,
    ) -> Result<FindOwnerResponse, RemoteException> {
        let Team(team) = call.extension().ok_or_else(|| deny_access("the caller has no team"))?;
        if !request.path.starts_with(&format!("/{team}/")) {
            return Err(deny_access(format!("the path is outside /{team}")));
        }
        let Some(owner) = self.pool.query_owner(&request.path).await? else {
            self.miss_count.inc();
            return Err(RemoteException::file_not_found(request.path));
        };
        Ok(FindOwnerResponse { owner })
    }
}

impl Directory for StaticDirectory {
    fn get_team(
        &self,
        _: &Call,
        request: GetTeamRequest,
    ) -> Result<GetTeamResponse, RemoteException> {
        let team = match &*request.user {
            "alice" => "search",
            "bob" => "ads",
            _ => "",
        };
        Ok(GetTeamResponse { team: team.to_owned() })
    }
}

impl Authorization {
    pub fn new(directory: DirectoryProxy) -> Self {
        Self { directory }
    }
}

impl Interceptor for Authorization {
    type State = ();

    fn before(&self, _: &mut Call) -> Result<(), RemoteException> {
        Ok(())
    }

    fn start_lookup(&self, call: &Call, _: &mut ()) -> Option<Lookup> {
        let response = self.directory.get_team(GetTeamRequest { user: call.user().to_owned() });
        Some(Lookup::new(async move {
            match response.await?.team {
                team if team.is_empty() => Err(deny_access("the directory does not know the user")),
                team => Ok(Team(team)),
            }
        }))
    }

    fn audit(
        &self,
        _: &Call,
        _: &mut (),
        request: Payload<'_>,
        response: Result<Payload<'_>, &Error>,
    ) {
        // The call's span adds the user and the method to this event.
        let path = request.decode().map(|FindOwnerRequest { path }| path).unwrap_or_default();
        tracing::info!(path, succeeded = response.is_ok(), "audit");
    }
}

fn deny_access(reason: impl Into<String>) -> RemoteException {
    RemoteException::new(class::ACCESS_CONTROL, reason)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_catalog() -> PooledCatalog {
        let pool = Arc::new(Pool::new([("/search/index", "alice")]));
        PooledCatalog { pool, miss_count: Counter::default() }
    }

    async fn find_owner_as(
        catalog: &PooledCatalog,
        team: &str,
        path: &str,
    ) -> Result<FindOwnerResponse, RemoteException> {
        let call = Call::builder().user("carol").extension(Team(team.to_owned())).build();
        catalog.find_owner(&call, FindOwnerRequest { path: path.to_owned() }).await
    }

    #[tokio::test]
    async fn team_member_gets_the_owner() {
        let response = find_owner_as(&create_catalog(), "search", "/search/index").await;
        assert_eq!(response.unwrap().owner, "alice");
    }

    #[tokio::test]
    async fn other_team_is_denied() {
        let response = find_owner_as(&create_catalog(), "ads", "/search/index").await;
        assert_eq!(response.unwrap_err().class_name(), class::ACCESS_CONTROL);
    }

    #[tokio::test]
    async fn missing_path_is_counted() {
        let catalog = create_catalog();
        let response = find_owner_as(&catalog, "search", "/search/other").await;
        assert_eq!(response.unwrap_err(), RemoteException::file_not_found("/search/other"));
        assert_eq!(catalog.miss_count.get(), 1);
        assert!(catalog.pool.check_health().is_ok());
    }
}
