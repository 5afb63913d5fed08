//! Finds a server's authorization server, and bounds where its metadata may send us.

use std::{net::SocketAddr, time::Duration};

use reqwest::{
    Client, Url,
    dns::{Addrs, Name, Resolve, Resolving},
    redirect::Policy,
};
use rmcp::transport::{
    AuthError, AuthorizationManager, OAuthAddressPolicy, auth::AuthorizationMetadata,
};
use tokio::net::lookup_host;

use super::{Challenge, store::SavedLogin};
use crate::http::{network, retry::Backoff};

pub(super) const REQUEST_LIMIT: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 10;

/// The way to one server's authorization server.
pub(super) struct Authority {
    pub(super) manager: AuthorizationManager,
    pub(super) client: Client,
    server: Url,
    policy: OAuthAddressPolicy,
}

/// Resolves a name only to the addresses that the policy allows.
struct Resolver {
    policy: OAuthAddressPolicy,
    /// The server and the proxies, which the user chose.
    trusted_hosts: Vec<String>,
}

impl Authority {
    pub(super) async fn new(server: &Url) -> Result<Self, AuthError> {
        let mut resource = server.clone();
        resource.set_query(None);
        resource.set_fragment(None);
        let policy = policy_for(server).await;
        let client = network::builder()
            .timeout(REQUEST_LIMIT)
            // A code is good for one request, which must not meet a connection that is closing.
            .pool_max_idle_per_host(0)
            .redirect(within_origin())
            .dns_resolver(Resolver::new(server, policy))
            .build()?;
        let mut manager = AuthorizationManager::new_allowing_private_addresses(resource).await?;
        manager.with_client(client.clone())?;
        Ok(Self {
            manager,
            client,
            server: server.clone(),
            policy,
        })
    }

    /// Tries again while metadata that should be there is not.
    pub(super) async fn discover(
        &self,
        challenge: Option<&Challenge>,
    ) -> Result<AuthorizationMetadata, AuthError> {
        let header = challenge.map(|challenge| challenge.header.as_str());
        let mut backoff = Backoff::default();
        loop {
            let found = self.manager.resolve_metadata_from_challenge(header).await;
            let is_missing = match &found {
                Ok(found) => {
                    !found.source.is_discovered()
                        && challenge.is_some_and(Challenge::names_metadata)
                }
                Err(error @ AuthError::DiscoveryRequestFailed { .. }) => {
                    network::tls_error(error).is_none()
                }
                Err(error) => matches!(error, AuthError::AuthorizationServersUnavailable { .. }),
            };
            if !is_missing || !backoff.wait(None).await {
                return self.checked(found?.metadata);
            }
        }
    }

    /// The metadata of the authorization server that gave `saved`: as it is now, or else as it was.
    pub(super) async fn rediscover(
        &self,
        saved: &SavedLogin,
    ) -> Result<AuthorizationMetadata, AuthError> {
        let header = saved.details.challenge.as_deref();
        let mut backoff = Backoff::default();
        loop {
            let error = match self.manager.resolve_metadata_from_challenge(header).await {
                Ok(found) if saved.is_from(&found.metadata) => return self.checked(found.metadata),
                Ok(found) if found.source.is_discovered() => AuthError::AuthorizationRequired,
                Ok(_) => AuthError::NoAuthorizationSupport,
                Err(error) => error,
            };
            if let Some(metadata) = &saved.details.metadata {
                return Ok(metadata.clone());
            }
            if !backoff.wait(None).await {
                return Err(error);
            }
        }
    }

    /// An address that is written out never meets the resolver.
    fn checked(&self, metadata: AuthorizationMetadata) -> Result<AuthorizationMetadata, AuthError> {
        let registration = metadata.registration_endpoint.iter();
        for endpoint in registration.chain([&metadata.token_endpoint]) {
            let url = Url::parse(endpoint)?;
            if url.host() != self.server.host() && !self.policy.allows_url(&url) {
                return Err(AuthError::MetadataError(not_allowed(endpoint)));
            }
        }
        Ok(metadata)
    }
}

impl Resolver {
    fn new(server: &Url, policy: OAuthAddressPolicy) -> Self {
        let proxies = ["http://any.invalid", "https://any.invalid"].map(network::proxy_for);
        let proxy_hosts = proxies.iter().flatten().filter_map(|proxy| proxy.host());
        let trusted_hosts = proxy_hosts.chain(server.host_str()).map(str::to_owned);
        Self {
            policy,
            trusted_hosts: trusted_hosts.collect(),
        }
    }
}

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let host = name.as_str().to_owned();
        let is_trusted = self.trusted_hosts.contains(&host);
        let policy = self.policy;
        Box::pin(async move {
            let mut addresses = Vec::from_iter(lookup_host((host.as_str(), 0)).await?);
            addresses.retain(|address| is_trusted || policy.allows_resolved_ip(address.ip()));
            if addresses.is_empty() {
                return Err(not_allowed(&host).into());
            }
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

/// Public and private addresses are allowed, and loopback if the server itself is there.
async fn policy_for(server: &Url) -> OAuthAddressPolicy {
    let mut place = server.clone();
    if let Some(name) = server.domain()
        && let Ok(mut addresses) = lookup_host((name, 0)).await
        && let Some(address) = addresses.next().as_ref().map(SocketAddr::ip)
    {
        // It fails only for a URL that can have no host.
        let _ = place.set_ip_host(address);
    }
    OAuthAddressPolicy::new(&place).allowing_private_addresses()
}

/// A code or a secret must not follow a redirect to another origin.
fn within_origin() -> Policy {
    Policy::custom(|attempt| {
        let chain = attempt.previous();
        let stays = chain
            .iter()
            .all(|url| url.origin() == attempt.url().origin());
        if stays && chain.len() <= MAX_REDIRECTS {
            attempt.follow()
        } else {
            attempt.stop()
        }
    })
}

fn not_allowed(place: &str) -> String {
    format!("{place} is a loopback or link-local address, where this server must not send a login")
}
