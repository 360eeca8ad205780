//go:build !linux

package testenv

import "syscall"

// signalWhenOrphaned does nothing: only Linux tells a child of its parent's death.
func signalWhenOrphaned(*syscall.SysProcAttr, syscall.Signal) {}

func memoryDir() string { return "" }
