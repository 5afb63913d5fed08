//! All that is known of each host, from its own docs or source. Where those are silent, it is
//! taken to behave as [`OTHER`] does.

use super::variables::Syntax;

pub(crate) struct Host {
    pub(crate) name: &'static str,
    /// The user's own configs. `*` stands for any name.
    pub(super) files: &'static [(Base, &'static str)],
    /// Configs within a project's folder.
    pub(super) project_files: &'static [&'static str],
    pub(super) variables: Syntax,
    /// In characters. It leaves the references in a longer string as they are.
    pub(super) longest_expanded: usize,
    pub(super) environment: Passed,
    pub(super) folder: Folder,
    pub(super) start_limit: Limit,
    /// It tries Streamable HTTP first, even where an entry says `sse`.
    pub(super) doubts_sse: bool,
}

/// The folder that a user's config is in.
#[derive(Clone, Copy)]
pub(super) enum Base {
    Home,
    /// `~/.config`, `~/Library/Application Support` or `%APPDATA%`.
    Settings,
    /// The one that this environment variable names.
    Variable(&'static str),
}

/// Where a server starts that belongs to no project and has no `cwd`.
#[derive(Clone, Copy)]
pub(super) enum Folder {
    /// The one that the user works in.
    Current,
    Root,
}

/// What a server gets of its host's environment.
pub(super) enum Passed {
    All,
    /// These, and those that its entry lists under `more`.
    Only {
        names: &'static [&'static str],
        more: Option<&'static str>,
    },
    /// Those whose names have none of these words.
    Without(&'static [&'static str]),
}

/// How long it waits for the answer to `initialize`.
pub(super) struct Limit {
    pub(super) seconds: u64,
    /// What overrides that, with how many of its units make a second.
    pub(super) settings: &'static [(Setting, f64)],
}

#[derive(Clone, Copy)]
pub(super) enum Setting {
    Key(&'static str),
    Variable(&'static str),
}

/// For a config that `--config` names, and that is no known host's.
pub(super) const OTHER: Host = Host {
    name: "its host",
    files: &[],
    project_files: &[],
    variables: Syntax::Any,
    longest_expanded: usize::MAX,
    environment: Passed::All,
    folder: Folder::Current,
    // That of the official SDKs.
    start_limit: Limit {
        seconds: 60,
        settings: &[],
    },
    doubts_sse: false,
};

/// What the official TypeScript SDK passes on. Hosts that say only "a subset" are taken to use it.
const SDK_VARIABLES: Passed = Passed::Only {
    names: &["HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER"],
    more: None,
};

pub(super) const CLAUDE_CODE: Host = Host {
    name: "Claude Code",
    files: &[
        (Base::Home, ".claude.json"),
        (Base::Variable("CLAUDE_CONFIG_DIR"), ".claude.json"),
    ],
    project_files: &[".mcp.json"],
    variables: Syntax::Braced,
    start_limit: Limit {
        seconds: 30,
        settings: &[(Setting::Variable("MCP_TIMEOUT"), 1000.0)],
    },
    ..OTHER
};

/// Where Claude Code keeps its plugins.
pub(super) const PLUGIN_FOLDERS: [(Base, &str); 3] = [
    (Base::Home, ".claude/plugins"),
    (Base::Variable("CLAUDE_CONFIG_DIR"), "plugins"),
    (Base::Variable("CLAUDE_CODE_PLUGIN_CACHE_DIR"), ""),
];
pub(super) const PLUGIN_FILES: [&str; 2] = [".mcp.json", ".claude-plugin/plugin.json"];

pub(super) const CODEX: Host = Host {
    name: "Codex",
    files: &[
        (Base::Home, ".codex/config.toml"),
        (Base::Variable("CODEX_HOME"), "config.toml"),
    ],
    project_files: &[".codex/config.toml"],
    variables: Syntax::None,
    environment: Passed::Only {
        names: &[
            "HOME",
            "LANG",
            "LC_ALL",
            "LOGNAME",
            "PATH",
            "SHELL",
            "TERM",
            "TMPDIR",
            "TZ",
            "USER",
            "__CF_USER_TEXT_ENCODING",
        ],
        more: Some("env_vars"),
    },
    // Its docs say 10 s, and its latest source 30.
    start_limit: Limit {
        seconds: 10,
        settings: &[
            (Setting::Key("startup_timeout_sec"), 1.0),
            (Setting::Key("startup_timeout_ms"), 1000.0),
        ],
    },
    ..OTHER
};

pub(super) const HOSTS: [&Host; 9] = [
    &Host {
        name: "Claude Desktop",
        files: &[
            (Base::Settings, "Claude/claude_desktop_config.json"),
            (
                Base::Variable("LOCALAPPDATA"),
                "Packages/Claude_*/LocalCache/Roaming/Claude/claude_desktop_config.json",
            ),
        ],
        variables: Syntax::None,
        environment: SDK_VARIABLES,
        folder: Folder::Root,
        ..OTHER
    },
    &CLAUDE_CODE,
    &Host {
        name: "Cursor",
        files: &[(Base::Home, ".cursor/mcp.json")],
        project_files: &[".cursor/mcp.json"],
        variables: Syntax::Prefixed,
        ..OTHER
    },
    &Host {
        name: "VS Code",
        files: &[
            (Base::Settings, "Code*/User/mcp.json"),
            (Base::Settings, "Code*/User/profiles/*/mcp.json"),
            (Base::Settings, "VSCodium*/User/mcp.json"),
            (Base::Settings, "VSCodium*/User/profiles/*/mcp.json"),
            (Base::Home, ".vscode-server*/data/User/mcp.json"),
        ],
        project_files: &[".vscode/mcp.json"],
        variables: Syntax::Prefixed,
        doubts_sse: true,
        ..OTHER
    },
    &Host {
        name: "Copilot CLI",
        files: &[
            (Base::Home, ".copilot/mcp-config.json"),
            (Base::Variable("COPILOT_HOME"), "mcp-config.json"),
        ],
        project_files: &[".github/mcp.json"],
        variables: Syntax::Shell,
        longest_expanded: 1000,
        environment: SDK_VARIABLES,
        start_limit: Limit {
            seconds: 30,
            settings: &[(Setting::Key("timeout"), 1000.0)],
        },
        ..OTHER
    },
    &Host {
        name: "Windsurf",
        files: &[(Base::Home, ".codeium/windsurf/mcp_config.json")],
        variables: Syntax::Prefixed,
        ..OTHER
    },
    &CODEX,
    &Host {
        name: "Gemini CLI",
        files: &[
            (Base::Home, ".gemini/settings.json"),
            (Base::Home, ".gemini/extensions/*/gemini-extension.json"),
            (Base::Variable("GEMINI_CLI_HOME"), ".gemini/settings.json"),
        ],
        project_files: &[".gemini/settings.json"],
        variables: Syntax::Shell,
        environment: Passed::Without(&[
            "AUTH",
            "CERT",
            "CONNECTION_STRING",
            "CREDENTIAL",
            "CREDS",
            "DATABASE_URL",
            "DB_URI",
            "KEY",
            "PASSWD",
            "PASSWORD",
            "PRIVATE",
            "SECRET",
            "TOKEN",
        ]),
        start_limit: Limit {
            seconds: 600,
            settings: &[(Setting::Key("timeout"), 1000.0)],
        },
        ..OTHER
    },
    &Host {
        name: "Zed",
        files: &[
            (Base::Home, ".config/zed/settings.json"),
            (Base::Settings, "zed/settings.json"),
        ],
        project_files: &[".zed/settings.json"],
        variables: Syntax::None,
        ..OTHER
    },
];

/// The objects in which hosts keep their servers.
pub(super) const LISTS: [&[&str]; 5] = [
    &["mcpServers"],
    &["servers"],
    &["mcp", "servers"],
    &["context_servers"],
    &["mcp_servers"],
];
pub(super) const URL_KEYS: [&str; 3] = ["httpUrl", "serverUrl", "url"];
pub(super) const HEADER_KEYS: [&str; 2] = ["headers", "http_headers"];
/// Credentials that only the host knows how to get.
pub(super) const OWN_AUTH_KEYS: [&str; 8] = [
    "auth",
    "authProviderType",
    "bearer_token",
    "headersHelper",
    "http_headers_helper",
    "oauth",
    "oauth_resource",
    "scopes",
];

/// What a host's own HTTP client goes by, and so `wrap --url` must get.
pub(crate) const NETWORK_VARIABLES: [&str; 13] = [
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "https_proxy",
    "http_proxy",
    "all_proxy",
    "no_proxy",
    "NODE_EXTRA_CA_CERTS",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "REQUESTS_CA_BUNDLE",
    "CODEX_CA_CERTIFICATE",
];

impl Host {
    /// Whether a server gets this variable of the host's without its entry asking for it.
    pub(super) fn passes(&self, variable: &str) -> bool {
        match self.environment {
            Passed::All => true,
            // Windows has other lists, without which no program starts.
            Passed::Only { names, .. } => cfg!(windows) || names.contains(&variable),
            Passed::Without(words) => {
                let name = variable.to_uppercase();
                !words.iter().any(|word| name.contains(word))
            }
        }
    }

    /// The key of an entry that lists further variables to pass on.
    pub(super) fn key_for_more_variables(&self) -> Option<&'static str> {
        match self.environment {
            Passed::Only { more, .. } => more,
            Passed::All | Passed::Without(_) => None,
        }
    }

    /// What to put in an entry for its server to get `variable`.
    pub(crate) fn how_to_pass(&self, variable: &str) -> String {
        match (
            self.key_for_more_variables(),
            self.variables.reference_to(variable),
        ) {
            (Some(key), _) => format!("add \"{variable}\" to the entry's `{key}`"),
            (None, Some(reference)) => {
                format!("add \"{variable}\": \"{reference}\" to the entry's `env`")
            }
            (None, None) => format!("give {variable} its value in the entry's `env`"),
        }
    }
}
