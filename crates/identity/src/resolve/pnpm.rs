//! `pnpm dlx`, `pnpx` and `pnx`: pnpm installs into a folder of its cache, which it puts first on PATH.

use super::{
    Layer, Plan,
    flag_tables::PNPM_DLX,
    flags::Unread,
    node_modules::{self, Exec, default_bin, package_in},
};
use crate::{Error, launch::Launch};

pub(super) fn peel(plan: &mut Plan) -> Result<Layer, Error> {
    let exec = match read(&plan.launch) {
        Ok(exec) => exec,
        Err(unread) => return Ok(plan.leave(unread)),
    };
    let entered = node_modules::enter_by_command(&plan.launch, exec.installing_args())?;
    let Some(modules) = node_modules::on_path(&entered).next() else {
        return Ok(Layer::Opaque);
    };
    let name = match exec.program() {
        Some(name) => Some(name.to_owned()),
        None => package_in(&modules, &exec.target).and_then(|package| default_bin(&package)),
    };
    let Some(name) = name else {
        return Ok(Layer::Opaque);
    };
    let program = entered.which(name)?;
    plan.launch = entered;
    Ok(exec.start(plan, program, Some(modules)))
}

fn read(launch: &Launch) -> Result<Exec, Unread> {
    let subcommand = matches!(launch.stem().as_str(), "pnpm" | "pn").then_some("dlx");
    let (flags, command) = PNPM_DLX.split_around(subcommand.as_slice(), &launch.args)?;
    Exec::new(subcommand, flags, command)
}
