//! Which environment variables a verdict or a compiled program depends on.
//!
//! Vendors' variables share no prefix, and some drivers read the whole environment, so all count
//! but those that are known to differ between a user's terminals and jobs without mattering.

use std::collections::BTreeMap;

use gpuhost_plugin_api::backend::Driver;

use crate::cache::Key;

/// Names, and with a final `*` prefixes.
const IRRELEVANT: &str = "GPUHOST* \
    _ PWD OLDPWD SHLVL SHELL PS1 PS2 PS4 PROMPT* HIST* BASH_* ZSH_* ZDOTDIR fish_* __fish* LINES \
    COLUMNS LS_COLORS LESS* PAGER EDITOR VISUAL MAIL NO_COLOR CLICOLOR* FORCE_COLOR RANDOM \
    STARSHIP_* ATUIN_* DIRENV_* P9K_* _P9K_* POSH_* MCFLY_* FZF_* \
    TERM* COLORTERM COLORFGBG WINDOW WINDOWID WINDOWPATH TTY GPG_* STY TMUX* ZELLIJ* VTE_* \
    GNOME_* KONSOLE_* KDE_* SHELL_SESSION_ID KITTY_* ALACRITTY_* WEZTERM_* GHOSTTY_* TILIX_* ITERM_* \
    WT_* WSL_INTEROP VSCODE_* GIT_* INSIDE_EMACS NVIM* VIM* JPY_* \
    SSH_* MOSH_* SUDO_* XAUTHORITY DISPLAY WAYLAND_DISPLAY DBUS_* SESSION_MANAGER XDG_SESSION_* \
    XDG_SEAT* XDG_VTNR XDG_RUNTIME_DIR XDG_ACTIVATION_TOKEN DESKTOP_* GIO_LAUNCHED_* KRB5CCNAME \
    INVOCATION_ID JOURNAL_STREAM SYSTEMD_* MANAGERPID* MEMORY_PRESSURE_* NOTIFY_SOCKET \
    TMPDIR TMP TEMP HOSTNAME HOST ENVIRONMENT \
    SLURM* SRUN_* SBATCH_* SALLOC_* PBS_* SGE_* JOB_* LSB_* LSF_* LS_* _CONDOR_* FLUX_* \
    AWS_BATCH_* PARALLEL_* PMI_* PMIX_* OMPI_* MPI_LOCAL* RANK LOCAL_RANK \
    SESSIONNAME CLIENTNAME LOGONSERVER PSModulePath PSExecution* POWERSHELL_* ConEmu* EFC_* =* \
    CARGO* RUST_LOG RUST_BACKTRACE NEXTEST* PYTEST_* MAKEFLAGS MAKELEVEL MFLAGS GITHUB_* CI_*";

/// The key of the variables that a worker for `driver` would have now. `with_masks` includes those
/// that only choose among cards.
pub fn key(driver: &Driver, with_masks: bool) -> Key {
    let irrelevant: Vec<_> = IRRELEVANT.split(' ').collect();
    let matters = |name: &str| {
        let starts_with = |prefixes: &[String]| prefixes.iter().any(|it| name.starts_with(it));
        let is_named =
            |it: &&str| it.strip_suffix('*').map_or(*it == name, |it| name.starts_with(it));
        match starts_with(&driver.mask_variables) {
            _ if driver.environment.contains_key(name) => false,
            true => with_masks,
            false => starts_with(&driver.watched_variables) || !irrelevant.iter().any(is_named),
        }
    };
    let variables: BTreeMap<_, _> =
        std::env::vars_os().filter(|(name, _)| matters(&name.to_string_lossy())).collect();
    Key::of(&variables)
}
