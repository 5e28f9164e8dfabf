//! The io_uring back end. A turn costs one system call, which sends, sleeps and receives.
#![expect(unsafe_code, reason = "submissions lend memory to the kernel")]

mod buffer_ring;
mod message;

use std::io;
use std::net::Shutdown;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;

use io_uring::types::{Fd, Timespec};
use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue};
use socket2::Socket;

use self::buffer_ring::BufferRing;
use self::message::Message;
use super::driver::{Alarm, Driver, Events, Streams, read_directly};
use super::loads::Token;
use crate::base::MonoMillis;
use crate::engine::router::{Action, Chunk};

const SUBMISSIONS: u32 = 512;
const COMPLETIONS: u32 = 4096;
/// Sockets with a token below this are registered, which spares a send a look-up and two atomics.
const REGISTERED: u32 = 1024;
/// The longest chunk that is expected to fit in a socket's buffer.
const IMMEDIATE_LEN: usize = 256 * 1024;
/// The most that one send takes, so that one client cannot keep the core in the kernel for long.
const SEND_LEN: usize = 2 << 20;

/// The low byte of a submission's user data. The rest is a token, or a listener's key.
mod op {
    pub const RECEIVE: u8 = 0;
    pub const SEND: u8 = 1;
    pub const LISTEN: u8 = 2;
    pub const DOORBELL: u8 = 3;
    pub const ALARM: u8 = 4;
    pub const CANCEL: u8 = 5;
}

fn user_data(op: u8, index: usize) -> u64 {
    (index as u64) << 8 | u64::from(op)
}

pub(super) struct Uring {
    ring: IoUring,
    buffers: BufferRing,
    doorbell: RawFd,
    streams: Streams<Stream>,
    /// Tokens with an immediate send, which reports only failure.
    immediate: Vec<usize>,
    completions: Vec<cqueue::Entry>,
    /// The times of the timeouts that are armed, latest first. Arming one for every sleep would
    /// cost a reprogramming of the hardware timer.
    alarms: Vec<MonoMillis>,
    delay: Box<Timespec>,
}

/// A stream stays, with its socket and its chunk, until the kernel has finished with both.
struct Stream {
    socket: Socket,
    sending: Option<Sending>,
    is_registered: bool,
    is_receiving: bool,
    /// Whether the socket is to be read directly, and whether the running receive only polls.
    is_direct: bool,
    is_polling: bool,
    wants_input: bool,
    is_closing: bool,
}

impl Stream {
    /// How a send names the socket. Before Linux 6.13, a request on a registered file keeps open
    /// every file that is unregistered meanwhile. So a send that may wait uses the descriptor.
    #[inline]
    fn target(&self, token: usize) -> (Fd, squeue::Flags) {
        match self.is_registered && self.sending.as_ref().is_some_and(|one| one.is_immediate) {
            true => (Fd(token as RawFd), squeue::Flags::FIXED_FILE),
            false => (Fd(self.socket.as_raw_fd()), squeue::Flags::empty()),
        }
    }
}

struct Sending {
    chunk: Chunk,
    sent: usize,
    is_immediate: bool,
    /// For a chunk of several pieces.
    message: Option<Box<Message>>,
}

/// Whether this host allows the rings that a core needs.
pub fn probe() -> io::Result<()> {
    new_ring().map(drop)
}

fn new_ring() -> io::Result<IoUring> {
    let mut builder = IoUring::builder();
    builder
        .setup_single_issuer()
        .setup_defer_taskrun()
        .setup_submit_all()
        .setup_cqsize(COMPLETIONS);
    // From Linux 6.6 the kernel can read submissions in place, without an array of their indexes.
    builder.clone().setup_no_sqarray().build(SUBMISSIONS).or_else(|_| builder.build(SUBMISSIONS))
}

impl Driver for Uring {
    fn new(doorbell: BorrowedFd) -> io::Result<Self> {
        let ring = new_ring()?;
        // It fails under a low limit on open files, and then so does each registration.
        _ = ring.submitter().register_files_sparse(REGISTERED);
        let mut driver = Self {
            buffers: BufferRing::register(&ring.submitter())?,
            ring,
            doorbell: doorbell.as_raw_fd(),
            streams: Streams::new(),
            immediate: Vec::new(),
            completions: Vec::new(),
            alarms: Vec::new(),
            delay: Box::default(),
        };
        driver.watch_doorbell();
        Ok(driver)
    }

    fn listen(&mut self, key: usize, listener: &Socket) -> io::Result<()> {
        self.keep_listening(key, listener);
        Ok(())
    }

    /// The kernel wakes the ring whose poll has waited longest. A multishot request would keep that
    /// place, and so take every connection, even while its core is stuck.
    fn keep_listening(&mut self, key: usize, listener: &Socket) {
        let events = (libc::EPOLLIN | libc::EPOLLEXCLUSIVE) as u32;
        let poll = opcode::PollAdd::new(Fd(listener.as_raw_fd()), events);
        // SAFETY: it lends no memory.
        unsafe { self.push(poll.build().user_data(user_data(op::LISTEN, key))) };
    }

    fn stop_listening(&mut self, _: &Socket) {}

    fn socket(&self, token: usize) -> &Socket {
        &self.streams[token].socket
    }

    fn open(&mut self, token: Token, socket: Socket) {
        let is_registered = self.register(token.index, socket.as_raw_fd());
        let stream = Stream {
            is_registered,
            socket,
            sending: None,
            is_receiving: false,
            is_direct: false,
            is_polling: false,
            wants_input: true,
            is_closing: false,
        };
        let token = self.streams.insert(token, stream);
        self.receive_or_close(token);
    }

    fn is_quiet(&self, token: usize) -> bool {
        let stream = &self.streams[token];
        !stream.is_receiving && stream.sending.is_none()
    }

    fn take(&mut self, token: usize) -> Socket {
        let stream = self.streams.remove(token);
        if stream.is_registered {
            self.register(token, -1);
        }
        stream.socket
    }

    #[inline(always)]
    fn act(&mut self, action: Action) {
        match action {
            Action::Send { token, chunk, awaited } => {
                let is_immediate = !awaited && chunk.size() <= IMMEDIATE_LEN;
                self.streams[token].sending =
                    Some(Sending { chunk, sent: 0, is_immediate, message: None });
                self.send(token);
            }
            Action::PauseReading(token) => {
                self.streams[token].wants_input = false;
                self.cancel(user_data(op::RECEIVE, token));
            }
            Action::ResumeReading(token) => {
                self.streams[token].wants_input = true;
                self.receive_or_close(token);
            }
            Action::ReadDirectly(token, is_direct) => {
                self.streams[token].is_direct = is_direct;
                self.cancel(user_data(op::RECEIVE, token));
            }
            Action::Close(token) => {
                let stream = &mut self.streams[token];
                (stream.wants_input, stream.is_closing) = (false, true);
                let running =
                    [(op::RECEIVE, stream.is_receiving), (op::SEND, stream.sending.is_some())];
                for (op, _) in running.into_iter().filter(|(_, is_running)| *is_running) {
                    self.cancel(user_data(op, token));
                }
                self.receive_or_close(token);
            }
        }
    }

    fn flush(&mut self) {
        // After a failure they are still there for `poll`.
        _ = self.ring.submit();
    }

    fn poll(
        &mut self,
        alarm: Option<Alarm>,
        router: &mut impl Events,
        ready: &mut Vec<usize>,
    ) -> Duration {
        if let Some(alarm) = alarm
            && self.alarms.last().is_none_or(|earliest| alarm.at < *earliest)
        {
            self.alarms.push(alarm.at);
            *self.delay = alarm.delay().into();
            let timeout =
                opcode::Timeout::new(&*self.delay).build().user_data(user_data(op::ALARM, 0));
            // SAFETY: the kernel copies `delay` on submission, which is before this returns.
            unsafe { self.push(timeout) };
        }
        let polled = alarm.filter(Alarm::polls_first).map(|alarm| {
            alarm.poll_busily(|| {
                self.enter(false);
                !self.completions.is_empty()
            })
        });
        if polled.is_none() || self.completions.is_empty() {
            self.enter(alarm.is_some() && self.completions.is_empty());
        }

        let mut completions = std::mem::take(&mut self.completions);
        // Sends go first: until the failures among them are known, no immediate one can be counted
        // as done.
        for completion in completions.iter().filter(|one| one.user_data() as u8 == op::SEND) {
            self.on_send(completion, router);
        }
        let mut immediate = std::mem::take(&mut self.immediate);
        for token in immediate.drain(..) {
            let Some(stream) = self.streams.get_mut(token) else { continue };
            match stream.sending.take_if(|sending| sending.is_immediate) {
                Some(_) if stream.is_closing => self.receive_or_close(token),
                Some(done) => router.on_sent(token, done.chunk),
                None => {}
            }
        }
        self.immediate = immediate;
        for completion in completions.drain(..) {
            match completion.user_data() as u8 {
                op::RECEIVE => self.on_receive(&completion, router),
                op::LISTEN => ready.push(completion.user_data() as usize >> 8),
                op::DOORBELL if !cqueue::more(completion.flags()) => self.watch_doorbell(),
                op::ALARM => _ = self.alarms.pop(),
                _ => {}
            }
        }
        if self.completions.is_empty() {
            self.completions = completions;
        }
        polled.unwrap_or_default()
    }
}

impl Uring {
    #[inline]
    fn on_receive(&mut self, completion: &cqueue::Entry, router: &mut impl Events) {
        let (token, result) = (completion.user_data() as usize >> 8, completion.result());
        let stream = &mut self.streams[token];
        if let Some(id) = cqueue::buffer_select(completion.flags()) {
            let read = |bytes: &[u8]| {
                if !stream.is_closing && !bytes.is_empty() {
                    router.on_received(token, bytes);
                }
            };
            // SAFETY: both come from this completion, and `poll` passes each one here once.
            unsafe { self.buffers.consume(id, result.max(0) as usize, read) };
        }
        if cqueue::more(completion.flags()) {
            return;
        }
        stream.is_receiving = false;
        let result = match result {
            0.. if stream.is_polling && stream.wants_input => {
                read_directly(&stream.socket, token, router).map_or(-libc::EIO, i32::from)
            }
            result => result,
        };
        if result == -libc::ENOBUFS {
            self.buffers.grow();
        }
        if result <= 0 && ![libc::ENOBUFS, libc::ECANCELED].contains(&-result) {
            stream.wants_input = false;
            match result {
                _ if stream.is_closing => {}
                0 => router.on_input_ended(token),
                _ => router.on_broken(token),
            }
        }
        self.receive_or_close(token);
    }

    fn on_send(&mut self, completion: &cqueue::Entry, router: &mut impl Events) {
        let (token, result) = (completion.user_data() as usize >> 8, completion.result());
        let stream = &mut self.streams[token];
        let Some(Sending { chunk, sent, .. }) = stream.sending.take() else { return };
        let sent = sent + result.max(0) as usize;
        if stream.is_closing {
            self.receive_or_close(token);
        } else if result < 0 && result != -libc::EAGAIN {
            router.on_broken(token);
        } else if sent == chunk.size() {
            router.on_sent(token, chunk);
        } else {
            stream.sending = Some(Sending { chunk, sent, is_immediate: false, message: None });
            self.send(token);
        }
    }

    /// An immediate send ends during submission, and has a completion only if it falls short. That
    /// lets the same system call go on to sleep, which a completion would end.
    #[inline(always)]
    fn send(&mut self, token: usize) {
        let stream = &mut self.streams[token];
        let (socket, addressing) = stream.target(token);
        let Some(Sending { chunk, sent, is_immediate, message }) = &mut stream.sending else {
            return;
        };
        let flags = libc::MSG_NOSIGNAL
            | if *is_immediate { libc::MSG_DONTWAIT | libc::MSG_WAITALL } else { 0 };
        let mut entry = match chunk.as_one().map(|bytes| &bytes[*sent..]) {
            Some(rest) => opcode::Send::new(socket, rest.as_ptr(), rest.len().min(SEND_LEN) as u32)
                .flags(flags)
                .build(),
            None => {
                let message = message.insert(Message::of(chunk.pieces_from(*sent), SEND_LEN));
                opcode::SendMsg::new(socket, message.header()).flags(flags as u32).build()
            }
        };
        if *is_immediate {
            self.immediate.push(token);
            entry = entry.flags(squeue::Flags::SKIP_SUCCESS);
        }
        // SAFETY: the chunk's bytes and the message are on the heap. They stay in `sending` until
        // the send completes or, for an immediate send, until `enter` has submitted it.
        unsafe { self.push(entry.flags(addressing).user_data(user_data(op::SEND, token))) };
    }

    /// Starts a receive if one is wanted, and closes the socket if nothing uses it any more.
    fn receive_or_close(&mut self, token: usize) {
        let stream = &mut self.streams[token];
        if stream.is_receiving {
            return;
        }
        if stream.wants_input {
            stream.is_receiving = true;
            let socket = Fd(stream.socket.as_raw_fd());
            stream.is_polling = stream.is_direct;
            let receive = match stream.is_direct {
                true => opcode::PollAdd::new(socket, libc::POLLIN as u32).build(),
                false => opcode::RecvMulti::new(socket, buffer_ring::GROUP).build(),
            };
            // SAFETY: its buffers are those of the buffer ring, which are never freed.
            unsafe { self.push(receive.user_data(user_data(op::RECEIVE, token))) };
        } else if stream.is_closing && stream.sending.is_none() {
            // An older kernel lets go of a socket that was registered, in any ring, up to a second
            // later, and the peer must not wait.
            _ = self.take(token).shutdown(Shutdown::Both);
        }
    }

    /// A descriptor of -1 unregisters the socket.
    fn register(&self, token: usize, descriptor: RawFd) -> bool {
        let update =
            |token| self.ring.submitter().register_files_update(token, &[descriptor]).is_ok();
        u32::try_from(token).is_ok_and(|token| token < REGISTERED && update(token))
    }

    fn cancel(&mut self, target: u64) {
        let cancel = opcode::AsyncCancel::new(target).build().flags(squeue::Flags::SKIP_SUCCESS);
        // SAFETY: it lends no memory.
        unsafe { self.push(cancel.user_data(user_data(op::CANCEL, 0))) };
    }

    fn watch_doorbell(&mut self) {
        let poll = opcode::PollAdd::new(Fd(self.doorbell), libc::POLLIN as u32).multi(true);
        // SAFETY: it lends no memory.
        unsafe { self.push(poll.build().user_data(user_data(op::DOORBELL, 0))) };
    }

    /// # Safety
    /// Any memory that `entry` points to stays valid for as long as the kernel uses it.
    #[inline]
    unsafe fn push(&mut self, entry: squeue::Entry) {
        // SAFETY: the caller's promise.
        while unsafe { self.ring.submission().push(&entry) }.is_err() {
            self.enter(false);
        }
    }

    /// Submits everything, and moves every completion to `self.completions`.
    fn enter(&mut self, mut sleeps: bool) {
        loop {
            let pending = self.ring.submission().len() as u32;
            let flags = EnterFlags::GETEVENTS.bits();
            // SAFETY: there is no argument, and `push` vouches for each submission.
            let entered =
                unsafe { self.ring.submitter().enter::<()>(pending, sleeps.into(), flags, None) };
            if let Err(error) = entered {
                let passing = [libc::EINTR, libc::EAGAIN, libc::EBUSY, libc::ENOMEM].map(Some);
                assert!(passing.contains(&error.raw_os_error()), "the ring is valid: {error}");
            }
            self.completions.extend(self.ring.completion());
            let queue = self.ring.submission();
            if queue.is_empty() && !queue.cq_overflow() {
                return;
            }
            sleeps = false;
        }
    }
}
