package testenv

import "syscall"

func signalWhenOrphaned(attr *syscall.SysProcAttr, signal syscall.Signal) { attr.Pdeathsig = signal }

// memoryDir returns a roomy file system in memory, where fsync is free, or "" if there is none.
func memoryDir() string {
	const dir, room, writable = "/dev/shm", 4 << 30, 2
	var stat syscall.Statfs_t
	if syscall.Statfs(dir, &stat) != nil || stat.Bavail*uint64(stat.Bsize) < room || syscall.Access(dir, writable) != nil {
		return ""
	}
	return dir
}
