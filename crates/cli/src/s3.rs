//! S3-compatible storage, which only the `s3` feature builds.

#[cfg(not(feature = "s3"))]
pub(crate) use absent::open;
#[cfg(feature = "s3")]
pub(crate) use present::open;

pub(crate) const SCHEME: &str = "s3://";

#[cfg(feature = "s3")]
mod present {
    use std::{fmt::Display, io, ops::Range, time::Duration};

    use futures_util::TryStreamExt;
    use mcp_receipt_host::{Archive, Bucket};
    use object_store::{
        ClientConfigKey, Error, ObjectStore, ObjectStoreExt, PutMode, RetryConfig,
        aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key, Checksum},
        path::Path,
    };
    use reqwest::Url;
    use tokio::runtime::{self, Runtime};

    use super::SCHEME;
    use crate::output::Failure;

    const RETRIES: usize = 5;
    const RETRY_LIMIT: Duration = Duration::from_secs(60);
    /// For a segment on a slow line.
    const REQUEST_LIMIT: &str = "10 minutes";

    struct S3 {
        store: AmazonS3,
        prefix: Path,
        runtime: Runtime,
    }

    /// What `object_store` would panic on, since it can't go into a URL or a header.
    #[derive(Debug, thiserror::Error)]
    enum BadSetting {
        #[error("a bucket and a region have only letters, digits and .-_")]
        BucketOrRegion,
        #[error("an AWS_* variable has a space, a line end or the like in it")]
        Variable,
        #[error("AWS_ENDPOINT_URL is no URL; write https://HOST")]
        Endpoint,
    }

    /// `url` is `s3://BUCKET/PREFIX`. The rest comes from the `AWS_*` variables.
    pub(crate) fn open(url: &str) -> Result<Archive, Failure> {
        let url = url.trim_end_matches('/');
        let Some(place) = url.strip_prefix(SCHEME) else {
            return Err(unusable(url, "write s3://BUCKET/PREFIX"));
        };
        let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
        #[allow(deprecated, reason = "the other provider takes minutes to build")]
        let _already = rustls::crypto::ring::default_provider().install_default();
        let builder = configure(bucket);
        check_settings(bucket, &builder).map_err(|error| unusable(url, error))?;
        let store = builder.build().map_err(|error| unusable(url, error))?;
        let prefix = Path::parse(prefix).map_err(|error| unusable(url, error))?;
        let runtime = runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        Ok(Archive::new(
            url,
            S3 {
                store,
                prefix,
                runtime,
            },
        ))
    }

    fn configure(bucket: &str) -> AmazonS3Builder {
        let retry = RetryConfig {
            max_retries: RETRIES,
            retry_timeout: RETRY_LIMIT,
            ..RetryConfig::default()
        };
        let builder = AmazonS3Builder::from_env();
        let is_http = endpoint_of(&builder).is_some_and(|endpoint| endpoint.starts_with("http://"));
        builder
            .with_bucket_name(bucket)
            .with_retry(retry)
            // Object lock takes no upload without a checksum.
            .with_checksum_algorithm(Checksum::SHA256)
            .with_allow_http(is_http)
            .with_config(Key::Client(ClientConfigKey::Timeout), REQUEST_LIMIT)
    }

    fn endpoint_of(builder: &AmazonS3Builder) -> Option<String> {
        builder
            .get_config_value(&Key::S3Endpoint)
            .or(builder.get_config_value(&Key::Endpoint))
    }

    fn check_settings(bucket: &str, builder: &AmazonS3Builder) -> Result<(), BadSetting> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
        let region = builder.get_config_value(&Key::Region).unwrap_or_default();
        if bucket.is_empty() || !bucket.bytes().chain(region.bytes()).all(is_plain) {
            return Err(BadSetting::BucketOrRegion);
        }
        let endpoint = endpoint_of(builder);
        let secrets = [Key::AccessKeyId, Key::Token].map(|key| builder.get_config_value(&key));
        for text in secrets.iter().flatten().chain(&endpoint) {
            if !text.bytes().all(|byte| byte.is_ascii_graphic()) {
                return Err(BadSetting::Variable);
            }
        }
        if let Some(endpoint) = endpoint
            && !Url::parse(&endpoint).is_ok_and(|url| url.has_host())
        {
            return Err(BadSetting::Endpoint);
        }
        Ok(())
    }

    fn unusable(url: &str, why: impl Display) -> Failure {
        Failure::Usage(format!("can't use {url}: {why}"))
    }

    impl S3 {
        fn path(&self, key: &str) -> io::Result<Path> {
            Path::parse([self.prefix.as_ref(), key].join("/")).map_err(io::Error::other)
        }
    }

    impl Bucket for S3 {
        fn list(&self, folder: &str) -> io::Result<Vec<(String, u64)>> {
            let listing = self.store.list(Some(&self.path(folder)?)).map_ok(|object| {
                let key = object
                    .location
                    .as_ref()
                    .strip_prefix(self.prefix.as_ref())
                    .unwrap_or_default();
                (key.trim_start_matches('/').to_owned(), object.size)
            });
            self.runtime
                .block_on(listing.try_collect())
                .map_err(explain)
        }

        fn read(&self, key: &str, range: Range<u64>) -> io::Result<Vec<u8>> {
            self.runtime
                .block_on(self.store.get_range(&self.path(key)?, range))
                .map(Vec::from)
                .map_err(explain)
        }

        fn create(&self, key: &str, bytes: &[u8]) -> io::Result<bool> {
            let path = self.path(key)?;
            let put = self
                .store
                .put_opts(&path, bytes.to_vec().into(), PutMode::Create.into());
            match self.runtime.block_on(put) {
                Ok(_) => Ok(true),
                Err(Error::AlreadyExists { .. }) => Ok(false),
                Err(error) => Err(explain(error)),
            }
        }
    }

    fn explain(error: Error) -> io::Error {
        io::Error::other(format!(
            "{error}; check the bucket and the AWS_* variables, and run it again"
        ))
    }
}

#[cfg(not(feature = "s3"))]
mod absent {
    use mcp_receipt_host::Archive;

    use crate::output::Failure;

    pub(crate) fn open(_: &str) -> Result<Archive, Failure> {
        let why = "this build can't reach S3; install mcp-receipt again with `--features s3`";
        Err(Failure::Usage(why.to_owned()))
    }
}
