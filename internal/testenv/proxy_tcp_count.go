package testenv

// Connections returns how many connections are open, which tells whether a cut has anything to break.
func (p *TCPProxy) Connections() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.links)
}
