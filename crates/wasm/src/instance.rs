//! One run of a guest, from its start until it ends or is stopped.

use std::{env, future::poll_fn, io, pin::pin, sync::Arc, task::Poll, thread, time::Duration};

use mcp_receipt_grant::Reach;
use rand::{RngExt, SeedableRng, rngs::ChaCha20Rng};
use tokio::time::{MissedTickBehavior, interval};
use wasmtime::{
    Engine, InstancePre, Linker, Module, ResourceLimiter, Result, Store, WasmBacktrace, bail,
    component::{self, Component, ResourceTable},
};
use wasmtime_wasi::{
    FsPerms, I32Exit, WasiCtx, WasiCtxBuilder, WasiCtxView, WasiView,
    p1::{self, WasiP1Ctx},
    p2::{self, bindings::CommandPre},
};

use crate::{
    Guest,
    network::Network,
    streams::{Channel, Clock, Output, SharedWorld, Stdin},
    tape::Start,
};

/// How often a guest is interrupted to see whether it must stop.
const TICK: Duration = Duration::from_millis(25);
/// The version field of a component's header; a module has 1.
const COMPONENT_MAGIC: &[u8] = b"\0asm\x0d\0\x01\0";
const TABLE_ELEMENT_BYTES: usize = 8;
const MAX_HANDLES: usize = 10_000;

pub(crate) enum Code {
    Module(InstancePre<(WasiP1Ctx, Budget)>),
    Component(CommandPre<State>),
}

pub(crate) struct State {
    wasi: WasiCtx,
    table: ResourceTable,
    budget: Budget,
    network: Arc<Network>,
}

/// The bytes that are left for all of a guest's memories and tables together.
pub(crate) struct Budget(usize);

impl Code {
    pub(crate) fn compile(engine: &Engine, bytes: &[u8]) -> Result<Self> {
        if bytes.starts_with(COMPONENT_MAGIC) {
            let mut linker = component::Linker::new(engine);
            p2::add_to_linker_async(&mut linker)?;
            Network::guard_lookups(&mut linker, |state: &State| &state.network)?;
            return Ok(Self::Component(CommandPre::new(
                linker.instantiate_pre(&Component::new(engine, bytes)?)?,
            )?));
        }
        let mut linker = Linker::new(engine);
        let module = Module::new(engine, bytes)?;
        if module.get_export("_start").is_none() {
            bail!("it has no `_start`");
        }
        p1::add_to_linker_async(&mut linker, |(wasi, _): &mut (WasiP1Ctx, Budget)| wasi)?;
        Ok(Self::Module(linker.instantiate_pre(&module)?))
    }
}

pub(crate) fn start_ticking(engine: &Engine) -> io::Result<()> {
    let engine = engine.weak();
    let tick = move || {
        while let Some(engine) = engine.upgrade() {
            engine.increment_epoch();
            // Asleep, this thread must not keep the engine alive.
            drop(engine);
            thread::sleep(TICK);
        }
    };
    thread::Builder::new()
        .name("receipt-epoch".into())
        .spawn(tick)
        .map(drop)
}

/// Returns how it ended, in words.
pub(crate) async fn run(
    guest: &Guest,
    start: &Start,
    reach: &Reach,
    world: &SharedWorld,
) -> String {
    let mut running = pin!(execute(guest, start, reach, world));
    let mut ticks = interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    poll_fn(|context| {
        while ticks.poll_tick(context).is_ready() {}
        match running.as_mut().poll(context) {
            Poll::Ready(Ok(())) => Poll::Ready("it exited".to_owned()),
            Poll::Ready(Err(error)) => Poll::Ready(explain(&error)),
            Poll::Pending => world
                .lock()
                .reason_to_stop()
                .map_or(Poll::Pending, Poll::Ready),
        }
    })
    .await
}

/// Without the backtrace, whose names the guest chose.
pub(crate) fn explain(error: &wasmtime::Error) -> String {
    match error.downcast_ref::<I32Exit>() {
        Some(I32Exit(code)) => format!("it exited with {code}"),
        None if error.is::<WasmBacktrace>() => error.root_cause().to_string(),
        None => format!("{error:#}").chars().take(500).collect(),
    }
}

async fn execute(guest: &Guest, start: &Start, reach: &Reach, world: &SharedWorld) -> Result<()> {
    let mut wasi = context(start, reach, world)?;
    let budget = Budget(start.memory);
    match &guest.code {
        Code::Module(module) => {
            let mut store = interruptible(&guest.engine, (wasi.build_p1(), budget));
            store.limiter(|(_, budget)| budget);
            let instance = module.instantiate_async(&mut store).await?;
            instance
                .get_typed_func::<(), ()>(&mut store, "_start")?
                .call_async(&mut store, ())
                .await
        }
        Code::Component(command) => {
            let network = Network::allow(reach, &mut wasi);
            let mut table = ResourceTable::new();
            table.set_max_capacity(MAX_HANDLES);
            let mut store = interruptible(
                &guest.engine,
                State {
                    wasi: wasi.build(),
                    table,
                    budget,
                    network,
                },
            );
            store.limiter(|state| &mut state.budget);
            let instance = command.instantiate_async(&mut store).await?;
            instance
                .wasi_cli_run()
                .call_run(&mut store)
                .await?
                .map_err(|()| I32Exit(1).into())
        }
    }
}

fn interruptible<T>(engine: &Engine, state: T) -> Store<T> {
    let mut store = Store::new(engine, state);
    store.set_epoch_deadline(1);
    store.epoch_deadline_async_yield_and_update(1);
    store
}

fn context(start: &Start, reach: &Reach, world: &SharedWorld) -> Result<WasiCtxBuilder> {
    let mut wasi = WasiCtxBuilder::new();
    let mut random = ChaCha20Rng::from_seed(start.seed.0);
    wasi.stdin(Stdin::new(world))
        .stdout(Output::new(world, Channel::Stdout))
        .stderr(Output::new(world, Channel::Stderr));
    wasi.wall_clock(Clock::new(world))
        .monotonic_clock(Clock::new(world));
    wasi.insecure_random_seed(random.random())
        .insecure_random(ChaCha20Rng::from_rng(&mut random))
        .secure_random(random);
    wasi.arg("server")
        .args(&start.arguments)
        .allow_tcp(false)
        .allow_udp(false)
        .allow_ip_name_lookup(false);
    give_variables_and_folders(&mut wasi, reach)?;
    Ok(wasi)
}

fn give_variables_and_folders(wasi: &mut WasiCtxBuilder, reach: &Reach) -> Result<()> {
    for name in &reach.variables {
        if let Ok(value) = env::var(name) {
            wasi.env(name, value);
        }
    }
    for (folder, writes) in &reach.folders {
        let permission = if *writes {
            FsPerms::ReadWrite
        } else {
            FsPerms::ReadOnly
        };
        if let Err(error) = wasi.preopened_dir(folder, folder.to_string_lossy(), permission) {
            bail!("its folder {} can't be opened: {error}", folder.display());
        }
    }
    Ok(())
}

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView {
            ctx: &mut self.wasi,
            table: &mut self.table,
        }
    }
}

impl Budget {
    fn spend(&mut self, bytes: usize) -> Result<bool> {
        let Some(left) = self.0.checked_sub(bytes) else {
            bail!("it needs more memory than its limit (see --memory)")
        };
        self.0 = left;
        Ok(true)
    }
}

impl ResourceLimiter for Budget {
    fn memory_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> Result<bool> {
        self.spend(desired.saturating_sub(current))
    }

    fn table_growing(&mut self, current: usize, desired: usize, _: Option<usize>) -> Result<bool> {
        self.spend(
            desired
                .saturating_sub(current)
                .saturating_mul(TABLE_ELEMENT_BYTES),
        )
    }
}
