package testenv

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

const clusterSlots, clusterMasters = 16384, 3

func (r *RedisServer) bootCluster(ctx context.Context, program string) error {
	var busPorts []int
	for range clusterMasters {
		bus, err := r.reservePort()
		if err != nil {
			return err
		}
		busPorts = append(busPorts, bus)
		err = r.addDataNode(program, "cluster-enabled yes", fmt.Sprint("cluster-port ", bus), "cluster-node-timeout 5000")
		if err != nil {
			return err
		}
	}
	if err := startNodes(ctx, r.Nodes); err != nil {
		return err
	}
	for i, node := range r.Nodes {
		first, end := i*clusterSlots/clusterMasters, (i+1)*clusterSlots/clusterMasters
		if _, err := r.Command(ctx, node, "CLUSTER", "ADDSLOTSRANGE", first, end-1); err != nil {
			return err
		}
		if _, err := r.Command(ctx, node, "CLUSTER", "SET-CONFIG-EPOCH", i+1); err != nil {
			return err
		}
		for j, peer := range r.Nodes[:i] {
			if _, err := r.Command(ctx, node, "CLUSTER", "MEET", "127.0.0.1", peer.port, busPorts[j]); err != nil {
				return err
			}
		}
	}
	return r.awaitCluster(ctx)
}

func (r *RedisServer) awaitCluster(ctx context.Context) error {
	for _, node := range r.Nodes {
		if err := r.awaitReply(ctx, node, "cluster_state:ok", "CLUSTER", "INFO"); err != nil {
			return err
		}
	}
	return nil
}

// awaitReply repeats a command until its reply contains want.
func (r *RedisServer) awaitReply(ctx context.Context, node *Node, want string, args ...any) error {
	return poll(ctx, patience, func(ctx context.Context) error {
		reply, err := r.Command(ctx, node, args...)
		if err == nil && !strings.Contains(fmt.Sprint(reply.Val()), want) {
			err = fmt.Errorf("%s lacks %q: %s", node.Addr, want, reply)
		}
		return err
	})
}

// MoveSlot moves the hash slot of key, with all its keys, to the next master of the cluster. Clients see ASK and
// then MOVED, as in any resharding.
func (r *RedisServer) MoveSlot(ctx context.Context, key string) error {
	if !r.options.Cluster {
		return errors.New("MoveSlot needs the option Cluster")
	}
	slot, err := r.Client.ClusterKeySlot(ctx, key).Result()
	if err != nil {
		return err
	}
	// Only the owner of a slot answers for its keys. The others redirect.
	owner := slices.IndexFunc(r.Nodes, func(node *Node) bool {
		_, err := r.Command(ctx, node, "EXISTS", key)
		return err == nil
	})
	if owner < 0 {
		return fmt.Errorf("no master serves slot %d", slot)
	}
	from, to, third := r.Nodes[owner], r.Nodes[(owner+1)%clusterMasters], r.Nodes[(owner+2)%clusterMasters]
	setSlot := func(on *Node, state string, about *Node) error {
		id, err := r.Command(ctx, about, "CLUSTER", "MYID")
		if err == nil {
			_, err = r.Command(ctx, on, "CLUSTER", "SETSLOT", slot, state, id.Val())
		}
		return err
	}
	if err := errors.Join(setSlot(to, "IMPORTING", from), setSlot(from, "MIGRATING", to)); err != nil {
		return err
	}
	if err := r.migrateKeys(ctx, slot, from, to); err != nil {
		return err
	}
	return errors.Join(setSlot(to, "NODE", to), setSlot(from, "NODE", to), setSlot(third, "NODE", to))
}

func (r *RedisServer) migrateKeys(ctx context.Context, slot int64, from, to *Node) error {
	migrate := []any{"MIGRATE", "127.0.0.1", to.port, "", 0, 10_000}
	if r.options.Password != "" {
		migrate = append(migrate, "AUTH", r.options.Password)
	}
	for {
		reply, err := r.Command(ctx, from, "CLUSTER", "GETKEYSINSLOT", slot, 10)
		if err != nil {
			return err
		}
		keys, err := reply.Slice()
		if err != nil || len(keys) == 0 {
			return err
		}
		if _, err := r.Command(ctx, from, slices.Concat(migrate, []any{"KEYS"}, keys)...); err != nil {
			return err
		}
	}
}

func (r *RedisServer) sentinel() *Node { return r.Nodes[2] }

func (r *RedisServer) bootSentinel(ctx context.Context, program string) error {
	if err := r.addDataNode(program); err != nil {
		return err
	}
	master := r.Nodes[0]
	if err := r.addDataNode(program, fmt.Sprint("replicaof 127.0.0.1 ", master.port)); err != nil {
		return err
	}
	config := []string{
		fmt.Sprintf("sentinel monitor %s 127.0.0.1 %d 1", SentinelMaster, master.port),
		"sentinel down-after-milliseconds " + SentinelMaster + " 3000",
		"sentinel failover-timeout " + SentinelMaster + " 5000",
	}
	if r.options.Password != "" {
		config = append(config, fmt.Sprintf("sentinel auth-pass %s %q", SentinelMaster, r.options.Password))
	}
	if err := r.addRedisNode(program, config, []string{"--sentinel"}); err != nil {
		return err
	}
	// A sentinel looks for replicas only every ten seconds, so it starts last.
	if err := startNodes(ctx, r.Nodes[:2]); err != nil {
		return err
	}
	if err := r.awaitReply(ctx, master, "state=online", "INFO", "replication"); err != nil {
		return err
	}
	if err := r.sentinel().Restart(ctx); err != nil {
		return err
	}
	return r.awaitReplica(ctx)
}

// awaitReplica waits until the sentinel knows a replica that it could promote.
func (r *RedisServer) awaitReplica(ctx context.Context) error {
	return r.awaitReply(ctx, r.sentinel(), "master-link-status ok", "SENTINEL", "REPLICAS", SentinelMaster)
}

// AwaitPair waits until the master has its replica, also after a failover, and the sentinel has seen that.
func (r *RedisServer) AwaitPair(ctx context.Context) error {
	return poll(ctx, patience, func(ctx context.Context) error {
		master, err := r.Master(ctx)
		if err != nil {
			return err
		}
		info, infoErr := r.Command(ctx, master, "INFO", "replication")
		replicas, replicasErr := r.Command(ctx, r.sentinel(), "SENTINEL", "REPLICAS", SentinelMaster)
		if err := errors.Join(infoErr, replicasErr); err != nil {
			return err
		}
		seen := fmt.Sprint(info.Val(), replicas.Val())
		for _, want := range []string{"state=online", " flags slave ", "master-link-status ok"} {
			if !strings.Contains(seen, want) {
				return fmt.Errorf("no %q in %s", want, seen)
			}
		}
		return nil
	})
}

// Master returns the node that the sentinel takes for the master.
func (r *RedisServer) Master(ctx context.Context) (*Node, error) {
	if !r.options.Sentinel {
		return nil, errors.New("only a server with the option Sentinel has one master")
	}
	reply, err := r.Command(ctx, r.sentinel(), "SENTINEL", "GET-MASTER-ADDR-BY-NAME", SentinelMaster)
	if err != nil {
		return nil, err
	}
	hostPort, err := reply.StringSlice()
	if err != nil {
		return nil, err
	}
	for _, node := range r.Nodes {
		if node.Addr == strings.Join(hostPort, ":") {
			return node, nil
		}
	}
	return nil, fmt.Errorf("the sentinel names an unknown master %v", hostPort)
}

// Failover has the sentinel promote the replica, and waits until it has told its clients. The old master takes
// writes, which are lost, for some seconds more. To fail over by a crash instead, kill the node that Master returns.
func (r *RedisServer) Failover(ctx context.Context) error {
	old, err := r.Master(ctx)
	if err != nil {
		return err
	}
	if err := r.awaitReplica(ctx); err != nil {
		return err
	}
	if err := r.awaitReply(ctx, r.sentinel(), "OK", "SENTINEL", "FAILOVER", SentinelMaster); err != nil {
		return err
	}
	promoted := r.Nodes[1-slices.Index(r.Nodes, old)]
	return r.awaitReply(ctx, r.sentinel(), fmt.Sprintf(" port %d ", promoted.port), "SENTINEL", "MASTER", SentinelMaster)
}
