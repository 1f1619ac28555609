//! A small ext4 file system on a loop device, which can lose its power, fill up and stall.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::FallocateFlags;
use tempfile::TempDir;

pub const MIB: u64 = 1 << 20;

fn run(program: &str, args: &[&dyn AsRef<OsStr>]) {
    let output = Command::new(program).args(args.iter().map(|arg| arg.as_ref())).output();
    let output = output.unwrap_or_else(|error| panic!("cannot run {program}: {error}"));
    assert!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
}

pub struct Disk {
    folder: TempDir,
}

impl Disk {
    /// `None` without root, which loop devices need. On CI that is a failure.
    pub fn new(size: u64) -> Option<Self> {
        Self::inside(&std::env::temp_dir(), size)
    }

    /// A disk, and one inside it that stalls while the first is frozen.
    pub fn nested() -> Option<(Self, Self)> {
        let outer = Self::new(128 * MIB)?;
        let inner = Self::inside(&outer.path(), 64 * MIB)?;
        Some((outer, inner))
    }

    /// A disk whose image lies in `parent`.
    fn inside(parent: &Path, size: u64) -> Option<Self> {
        if !rustix::process::geteuid().is_root() {
            assert!(std::env::var_os("CI").is_none(), "the disk tests need root");
            eprintln!("skipped: the disk tests need root");
            return None;
        }
        let disk = Self { folder: TempDir::new_in(parent).unwrap() };
        fs::create_dir(disk.path()).unwrap();
        File::create(disk.image()).unwrap().set_len(size).unwrap();
        run("mkfs.ext4", &[&"-q", &"-m0", &"-b4096", &disk.image()]);
        disk.mount();
        Some(disk)
    }

    pub fn path(&self) -> PathBuf {
        self.folder.path().join("mounted")
    }

    fn image(&self) -> PathBuf {
        self.folder.path().join("image")
    }

    /// With these options, nothing reaches the image within a test's time unless it is synced.
    fn mount(&self) {
        run("mount", &[&"-o", &"loop,commit=600,noauto_da_alloc,noinit_itable", &self.image(), &self.path()]);
    }

    /// Keeps only what has reached the device. Its user must have been killed.
    pub fn lose_power(&self) {
        self.take_snapshot();
        self.restore_snapshot();
    }

    /// Copies the device, which is atomic only while it is frozen or unused.
    pub fn take_snapshot(&self) {
        run("cp", &[&"--sparse=always", &self.image(), &self.folder.path().join("snapshot")]);
    }

    pub fn restore_snapshot(&self) {
        run("umount", &[&self.path()]);
        fs::rename(self.folder.path().join("snapshot"), self.image()).unwrap();
        self.mount();
    }

    /// Takes all the free space but `leave` bytes, as another program might.
    pub fn fill(&self, leave: u64) {
        let (ballast, mut size) = (File::create(self.path().join("ballast")).unwrap(), 0);
        for step in [MIB, 4096] {
            while rustix::fs::fallocate(&ballast, FallocateFlags::empty(), size, step).is_ok() {
                size += step;
            }
        }
        ballast.set_len(size - leave).unwrap();
        ballast.sync_all().unwrap();
    }

    pub fn free(&self) {
        fs::remove_file(self.path().join("ballast")).unwrap();
        File::open(self.path()).unwrap().sync_all().unwrap();
    }

    /// Runs `body` while the disk takes no writes, which stalls the syncs of a disk inside it.
    pub fn frozen<T>(&self, body: impl FnOnce() -> T) -> T {
        struct Thaw(PathBuf);
        impl Drop for Thaw {
            fn drop(&mut self) {
                run("fsfreeze", &[&"--unfreeze", &self.0]);
            }
        }
        // Only a mount point can be frozen this way, so the machine's own disk is never hit.
        run("mountpoint", &[&"-q", &self.path()]);
        run("fsfreeze", &[&"--freeze", &self.path()]);
        let _thaw = Thaw(self.path());
        body()
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        _ = Command::new("umount").arg("--lazy").arg(self.path()).status();
    }
}
