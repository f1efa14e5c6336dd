//! The loop in which a worker feeds its device from a channel.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use gpuhost_plugin_api::backend::{Command, Device, Reply, ResourceId};
use gpuhost_plugin_api::{Error, ErrorKind, Result};

use crate::channel::{Channel, Inbox, Spin};
use crate::memory::{self, Named};
use crate::protocol::{self, Answer, Order};
use crate::queue::{Queue, patience};
use crate::socket;

/// A driver cannot take a command back, so it gets only enough to stay busy and the rest stay
/// cancellable: two while commands are slow, and more while they are quick.
const WINDOW: std::ops::RangeInclusive<usize> = 2..=32;
const SLOW: Duration = Duration::from_millis(1);

/// Serves a device until it is lost or the channel breaks.
pub fn serve(
    device: Arc<dyn Device>,
    channel: &Channel,
    socket: &UnixStream,
    spin: Spin,
) -> io::Result<()> {
    let mut server = Server {
        channel,
        socket,
        spin,
        queue: Queue::new(device),
        orders: Inbox::default(),
        answered: 0,
        frame: Vec::new(),
        window: *WINDOW.start(),
    };
    let lost = loop {
        if let Err(error) = server.step() {
            break error;
        }
    };
    server.answer(&Answer::Lost(lost))
}

struct Server<'a> {
    channel: &'a Channel,
    socket: &'a UnixStream,
    spin: Spin,
    queue: Queue,
    orders: Inbox,
    answered: u64,
    frame: Vec<u8>,
    window: usize,
}

impl Server<'_> {
    fn step(&mut self) -> Result<()> {
        let channel = self.channel;
        let full = self.queue.running() >= self.window;
        let order =
            if full { Ok(None) } else { self.orders.next(&channel.orders, || channel.host.ring()) };
        if let Some((order, ticket)) = order.map_err(broken)? {
            self.obey(order, ticket)?;
        } else if self.queue.running() > 0 {
            self.await_device(full)?;
        } else {
            let ordered = || self.orders.is_behind(&channel.orders);
            if !self.spin.until(ordered) {
                // How quick the last commands were says nothing of those after a pause.
                self.window = *WINDOW.start();
                channel.worker.sleep_unless(Duration::MAX, ordered);
            }
        }
        if channel.finished.load(SeqCst) != self.queue.finished() {
            channel.finished.store(self.queue.finished(), SeqCst);
            channel.host.ring();
        }
        Ok(())
    }

    /// Waits until a command finishes or, while there is room for it, an order arrives.
    fn await_device(&mut self, full: bool) -> Result<()> {
        let (start, mut outcome) = (Instant::now(), Ok(()));
        let mut ready = |patience| match self.queue.poll(patience) {
            Ok(finished) => finished || (!full && self.orders.is_behind(&self.channel.orders)),
            Err(error) => {
                outcome = Err(error);
                true
            }
        };
        // After a slow command, the next is likely slow too, and the one behind it hides a late look.
        let slow_run = full && self.window == *WINDOW.start();
        if slow_run || !self.spin.until(|| ready(Duration::ZERO)) {
            while !ready(patience(start.elapsed())) {}
        }
        if start.elapsed() > SLOW {
            self.window = *WINDOW.start();
        } else if full {
            self.window = (self.window + 2).min(*WINDOW.end());
        }
        outcome
    }

    fn obey(&mut self, order: Order<'_>, ticket: u64) -> Result<()> {
        let (result, wanted) = match order {
            Order::Queue(command) if self.drops(&command, ticket) => {
                self.answer(&Answer::Dropped(ticket)).map_err(broken)?;
                (Ok(Reply::Done), false)
            }
            Order::Queue(command) => (self.queue.submit(ticket, &command), false),
            Order::Call(command) => (self.queue.submit(ticket, &command), true),
            Order::Attach(id) => (self.attach(id).map(|()| Reply::Done), true),
        };
        self.queue.pass(ticket);
        match result {
            Err(error) if error.kind() == ErrorKind::DeviceLost => Err(error),
            result if wanted => self.answer(&Answer::Reply(ticket, result)).map_err(broken),
            Err(error) => self.answer(&Answer::Failed(ticket, error)).map_err(broken),
            Ok(_) => Ok(()),
        }
    }

    fn drops(&self, command: &Command, ticket: u64) -> bool {
        matches!(command, Command::Launch(_)) && ticket <= self.channel.cancelled.load(SeqCst)
    }

    fn attach(&self, id: ResourceId) -> Result<()> {
        let ((), file) = socket::receive(self.socket, Duration::MAX).map_err(broken)?;
        let file = file.ok_or_else(|| io::Error::other("the worker has too many open files"));
        let memory = file.and_then(|file| memory::map(&file, Arc::new(Named(id))));
        let memory =
            memory.map_err(|cause| Error::new(ErrorKind::OutOfMemory, cause.to_string()))?;
        self.queue.device.attach(id, memory)
    }

    fn answer(&mut self, answer: &Answer) -> io::Result<()> {
        protocol::encode(answer, &mut self.frame)?;
        let (channel, mut rest) = (self.channel, &self.frame[..]);
        loop {
            rest = channel.answers.write(&mut self.answered, rest);
            channel.host.ring();
            if rest.is_empty() {
                return Ok(());
            }
            channel.worker.sleep_unless(Duration::MAX, || channel.answers.room(self.answered) > 0);
        }
    }
}

fn broken(cause: io::Error) -> Error {
    Error::new(ErrorKind::DeviceLost, format!("the worker's channel broke: {cause}"))
}
