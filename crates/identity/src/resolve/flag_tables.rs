//! Each launcher's flags, as its own help or definitions list them.
//!
//! Flags that keep it from running anything, such as `--help`, are left out.

use super::flags::{Short, Table};

/// The settings of npm 11, but for `--browser`, which may or may not take a value.
pub(super) const NPM: Table = Table {
    short: Short::Whole,
    switches: "--all --allow-same-version --allow-scripts-pending --allow-scripts-pin --audit \
        --bin-links --bypass-2fa --color --commit-hooks --dangerously-allow-all-scripts \
        --description --dev --diff-ignore-all-space --diff-name-only --diff-no-prefix \
        --diff-text --dry-run --engine-strict --expect-results --force \
        --foreground-scripts --format-package-lock --fund --git-tag-version --global \
        --global-style --if-present --ignore-scripts --include-attestations \
        --include-staged --include-workspace-root --init-private --install-links --json \
        --legacy-bundling --legacy-peer-deps --link --long --offline \
        --omit-lockfile-registry-resolved --optional --package-lock --package-lock-only \
        --packages-all --parseable --prefer-dedupe --prefer-offline --prefer-online \
        --production --progress --provenance --read-only --rebuild-bundle --save \
        --save-bundle --save-dev --save-exact --save-optional --save-peer --save-prod \
        --shrinkwrap --sign-git-commit --sign-git-tag --strict-allow-scripts \
        --strict-peer-deps --strict-ssl --timing --unicode --update-notifier \
        --workspaces --workspaces-update --yes",
    with_value: "--_auth --access --allow-directory --allow-file --allow-git --allow-remote \
        --allow-scripts --also --audit-level --auth-type --before --ca --cache \
        --cache-max --cache-min --cafile --call --cert --cidr --cpu --depth --diff \
        --diff-dst-prefix --diff-src-prefix --diff-unified --editor \
        --expect-result-count --expires --fetch-retries --fetch-retry-factor \
        --fetch-retry-maxtimeout --fetch-retry-mintimeout --fetch-timeout --git \
        --globalconfig --heading --https-proxy --include --init-author-email \
        --init-author-name --init-author-url --init-license --init-module --init-type \
        --init-version --init.author.email --init.author.name --init.author.url \
        --init.license --init.module --init.version --install-strategy --key --libc \
        --local-address --location --lockfile-version --loglevel --logs-dir --logs-max \
        --maxsockets --message --min-release-age --min-release-age-exclude --name \
        --node-gyp --node-options --noproxy --omit --only --orgs --orgs-permission --os \
        --otp --pack-destination --package --packages --packages-and-scopes-permission \
        --password --prefix --preid --provenance-file --proxy --registry \
        --replace-registry-host --save-prefix --sbom-format --sbom-type --scope --scopes \
        --script-shell --searchexclude --searchlimit --searchopts --searchstaleness \
        --shell --tag --tag-version-prefix --token-description --umask --user-agent \
        --userconfig --viewer --which --workspace",
};

/// `uv run` and `uv tool run` of uv 0.13, with their hidden flags and aliases.
pub(super) const UV: Table = Table {
    short: Short::Clustered,
    switches: "-m -n -q -s -U -v --active --all-extras --all-groups --all-packages \
        --allow-python-downloads --binary --build --build-isolation --compile \
        --compile-bytecode --dev --editable --exact --force-reinstall --frozen \
        --gui-script --inexact --isolated --lfs --locked --managed-python --module \
        --native-tls --no-active --no-all-extras --no-binary --no-build \
        --no-build-isolation --no-cache --no-cache-dir --no-color --no-compile \
        --no-compile-bytecode --no-config --no-default-groups --no-dev --no-editable \
        --no-env-file --no-exact --no-frozen --no-index --no-installer-metadata \
        --no-locked --no-managed-python --no-native-tls --no-offline --no-preview \
        --no-progress --no-project --no-python-downloads --no-refresh --no-reinstall \
        --no-require-build-hashes --no-sources --no-sync --no-system-certs --no-upgrade \
        --no_workspace --offline --only-dev --pre --preview --quiet --refresh \
        --reinstall --require-build-hashes --script --show-resolution --system-certs \
        --upgrade --verbose",
    with_value: "-b -C -c -f -i -P -p -w --allow-insecure-host --build-constraint \
        --build-constraints --cache-dir --color --config-file --config-setting \
        --config-settings --config-settings-package --constraint --constraints \
        --default-index --directory --env-file --exclude-newer --exclude-newer-package \
        --extra --extra-index-url --find-links --fork-strategy --from --group --index \
        --index-strategy --index-url --keyring-provider --link-mode \
        --max-recursion-depth --no-binary-package --no-build-isolation-package \
        --no-build-package --no-editable-package --no-extra --no-group \
        --no-sources-package --only-group --override --overrides --package --prerelease \
        --prerelease-package --preview-feature --preview-features --project --python \
        --python-fetch --python-platform --python-preference --refresh-package \
        --reinstall-package --resolution --torch-backend --trusted-host --upgrade-group \
        --upgrade-package --with --with-editable --with-requirements",
};

/// What docker and podman take before a subcommand.
pub(super) const ENGINE: Table = Table {
    short: Short::Clustered,
    switches: "-D -r --debug --noout --remote --syslog --tls --tlsverify --transient-store",
    with_value: "-c -H -l --cdi-spec-dir --cgroup-manager --config --conmon --connection \
        --context --db-backend --events-backend --hooks-dir --host --identity \
        --imagestore --log-level --module --namespace --network-cmd-path \
        --network-config-dir --out --root --runroot --runtime --runtime-flag --ssh \
        --storage-driver --storage-opt --tlscacert --tlscert --tlskey --tmpdir --url \
        --volumepath",
};

/// `docker run` and `podman run`, with their hidden aliases.
pub(super) const ENGINE_RUN: Table = Table {
    short: Short::Clustered,
    switches: "-d -i -P -q -t --detach --disable-content-trust --env-host --http-proxy --init \
        --interactive --no-healthcheck --no-hostname --no-hosts --oom-kill-disable \
        --passwd --privileged --publish-all --quiet --read-only --read-only-tmpfs \
        --replace --rm --rmi --rootfs --sig-proxy --tls-verify --tty --unsetenv-all \
        --use-api-socket",
    with_value: "-a -c -e -h -l -m -p -u -v -w --add-host --annotation --arch --attach --authfile \
        --blkio-weight --blkio-weight-device --cap-add --cap-drop --cert-dir \
        --cgroup-conf --cgroup-parent --cgroupns --cgroups --chrootdirs --cidfile \
        --conmon-pidfile --cpu-count --cpu-percent --cpu-period --cpu-quota \
        --cpu-rt-period --cpu-rt-runtime --cpu-shares --cpus --cpuset-cpus --cpuset-mems \
        --creds --decryption-key --detach-keys --device --device-cgroup-rule \
        --device-read-bps --device-read-iops --device-write-bps --device-write-iops \
        --dns --dns-opt --dns-option --dns-search --domainname --entrypoint --env \
        --env-file --env-merge --expose --gidmap --gpus --group-add --group-entry \
        --health-cmd --health-interval --health-log-destination --health-max-log-count \
        --health-max-log-size --health-on-failure --health-retries \
        --health-start-interval --health-start-period --health-startup-cmd \
        --health-startup-interval --health-startup-retries --health-startup-success \
        --health-startup-timeout --health-timeout --hostname --hosts-file --hostuser \
        --image-volume --init-path --io-maxbandwidth --io-maxiops --ip --ip6 --ipc \
        --isolation --kernel-memory --label --label-file --link --link-local-ip \
        --log-driver --log-opt --mac-address --memory --memory-reservation --memory-swap \
        --memory-swappiness --mount --name --net --net-alias --network --network-alias \
        --oom-score-adj --os --passwd-entry --personality --pid --pidfile --pids-limit \
        --platform --pod --pod-id-file --preserve-fd --preserve-fds --publish --pull \
        --rdt-class --requires --restart --retry --retry-delay --runtime --sdnotify \
        --seccomp-policy --secret --security-opt --shm-size --shm-size-systemd \
        --stop-signal --stop-timeout --storage-opt --subgidname --subuidname --sysctl \
        --systemd --timeout --tmpfs --tz --uidmap --ulimit --umask --unsetenv --user \
        --userns --uts --variant --volume --volume-driver --volumes-from --workdir",
};

/// `bunx`, which also lets the `--yes` of npx pass.
pub(super) const BUNX: Table = Table {
    short: Short::Whole,
    switches: "-b -y --bun --ignore-scripts --no-install --silent --trust --use-bundled-ca \
        --use-openssl-ca --use-system-ca --verbose --yes",
    with_value: "-p --ca --cafile --cwd --env-file --minimum-release-age --package --registry",
};

/// `pnpm dlx`, without the flags that run a shell or choose among a workspace's projects.
pub(super) const PNPM_DLX: Table = Table {
    short: Short::Whole,
    switches: "-s -y --aggregate-output --color --ignore-workspace --no-color --no-progress \
        --silent --stream --use-stderr --yes",
    with_value: "-C --allow-build --cpu --dir --env-file --http-proxy --https-proxy --libc \
        --loglevel --no-proxy --npmrc-auth-file --os --package --registry --reporter \
        --state-dir --store-dir --userconfig",
};

/// Node 20 and 22.
pub(super) const NODE: Table = Table {
    short: Short::Whole,
    switches: "-c -i --abort-on-uncaught-exception --allow-addons --allow-child-process \
        --allow-wasi --allow-worker --build-snapshot --check --completion-bash \
        --cpu-prof --disable-sigusr1 --disable-wasm-trap-handler \
        --disallow-code-generation-from-strings --enable-etw-stack-walking --enable-fips \
        --enable-network-family-autoselection --enable-source-maps --entry-url \
        --experimental-addon-modules --experimental-async-context-frame \
        --experimental-default-config-file --experimental-detect-module \
        --experimental-eventsource --experimental-fetch \
        --experimental-import-meta-resolve --experimental-inspector-network-resource \
        --experimental-json-modules --experimental-modules \
        --experimental-network-imports --experimental-network-inspection \
        --experimental-permission --experimental-print-required-tla \
        --experimental-require-module --experimental-sqlite --experimental-strip-types \
        --experimental-test-coverage --experimental-test-module-mocks \
        --experimental-transform-types --experimental-vm-modules \
        --experimental-wasm-modules --experimental-websocket --experimental-webstorage \
        --experimental-worker-inspection --expose-gc --expose_gc --force-context-aware \
        --force-fips --force-node-api-uncaught-exceptions-policy --frozen-intrinsics \
        --harmony --heap-prof --huge-max-old-generation-size --insecure-http-parser \
        --inspect --inspect-brk --inspect-wait --interactive \
        --interpreted-frames-native-stack --jitless --no-addons --no-deprecation \
        --no-experimental-detect-module --no-experimental-fetch \
        --no-experimental-global-customevent --no-experimental-global-navigator \
        --no-experimental-global-webcrypto --no-experimental-repl-await \
        --no-experimental-require-module --no-experimental-sqlite \
        --no-experimental-strip-types --no-experimental-websocket \
        --no-extra-info-on-fatal-exception --no-force-async-hooks-checks \
        --no-global-search-paths --no-network-family-autoselection --no-warnings \
        --node-memory-debug --openssl-legacy-provider --openssl-shared-config \
        --pending-deprecation --permission --preserve-symlinks --preserve-symlinks-main \
        --prof --prof-process --report-compact --report-exclude-env \
        --report-exclude-network --report-on-fatalerror --report-on-signal \
        --report-uncaught-exception --test --test-force-exit --test-only \
        --test-update-snapshots --throw-deprecation --tls-max-v1 --tls-min-v1 \
        --trace-atomics-wait --trace-deprecation --trace-env --trace-env-js-stack \
        --trace-env-native-stack --trace-exit --trace-promises --trace-sigint \
        --trace-sync-io --trace-tls --trace-uncaught --trace-warnings \
        --track-heap-objects --use-bundled-ca --use-env-proxy --use-openssl-ca \
        --use-system-ca --v8-options --watch --watch-preserve-output --zero-fill-buffers",
    with_value: "-C -e -p -pe -r --allow-fs-read --allow-fs-write --build-snapshot-config \
        --conditions --cpu-prof-dir --cpu-prof-interval --cpu-prof-name --debug-port \
        --diagnostic-dir --disable-proto --disable-warning --dns-result-order --env-file \
        --env-file-if-exists --eval --experimental-config-file \
        --experimental-default-type --experimental-loader --experimental-policy \
        --experimental-sea-config --experimental-test-isolation --heap-prof-dir \
        --heap-prof-interval --heap-prof-name --heapsnapshot-near-heap-limit \
        --heapsnapshot-signal --icu-data-dir --import --input-type --inspect-port \
        --inspect-publish-uid --loader --localstorage-file --max-http-header-size \
        --max-old-space-size-percentage --network-family-autoselection-attempt-timeout \
        --openssl-config --policy-integrity --print --redirect-warnings --report-dir \
        --report-directory --report-filename --report-signal --require --run \
        --secure-heap --secure-heap-min --snapshot-blob --test-concurrency \
        --test-coverage-branches --test-coverage-exclude --test-coverage-functions \
        --test-coverage-include --test-coverage-lines --test-name-pattern \
        --test-reporter --test-reporter-destination --test-shard --test-skip-pattern \
        --test-timeout --title --tls-cipher-list --tls-keylog --trace-event-categories \
        --trace-event-file-pattern --trace-require-module --unhandled-rejections \
        --use-largepages --v8-pool-size --watch-kill-signal --watch-path",
};
