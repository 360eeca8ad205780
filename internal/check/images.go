package check

import (
	"context"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
)

// images covers what outlooks cannot know: whether enable_images has the right to work, and whether images last.
func (c *Checker) images(ctx context.Context) error {
	needed := false
	for _, t := range c.targets {
		for _, listed := range t.collections {
			ns, needs := listed.Namespace, listed.NeedsImages(t.Mapping)
			needed = needed || needs
			switch {
			case !listed.Watchable():
			case listed.Images && needs:
				c.Add(OK, topicImages, fmt.Sprintf("%s has the pre-images that mapping %s needs", ns, t.name), "")
			default:
				c.enablingImages(listed, needs)
			}
		}
	}
	for _, e := range c.entries {
		for _, listed := range e.collections {
			if e.compiled.UsesImages() && listed.Watchable() {
				needed = true
				c.enablingImages(listed, false)
			}
		}
	}
	if needed {
		c.imageExpiry(ctx)
	}
	return nil
}

func (c *Checker) enablingImages(listed snapshot.Collection, required bool) {
	switch ns := listed.Namespace; {
	case listed.Images || !c.Config.Source.EnableImages:
	case c.user.may("collMod", ns):
		c.Add(Note, topicImages, fmt.Sprintf("enable_images will turn pre- and post-images on for %s", ns), "")
	default:
		level := Warning
		if required {
			level = Error
		}
		c.Add(level, topicImages, fmt.Sprintf("enable_images lacks the collMod right on %s", ns),
			c.user.grantAction("driftlessImages_"+ns.DB, "collMod", mapping.Namespace{DB: ns.DB}))
	}
}

func (c *Checker) imageExpiry(ctx context.Context) {
	var reply bson.Raw
	command := bson.D{{Key: "getClusterParameter", Value: "changeStreamOptions"}}
	if err := admin(ctx, c.Clients.Source, command, &reply); err != nil {
		c.Add(Note, topicImages, "cannot see whether pre- and post-images expire before the oplog does",
			`as an administrator: db.adminCommand({getClusterParameter: "changeStreamOptions"})`)
		return
	}
	seconds, set := reply.Lookup("clusterParameters", "0", "preAndPostImages", "expireAfterSeconds").AsInt64OK()
	if set && seconds < int64(safeOplogWindow.Seconds()) {
		c.Add(Warning, topicImages,
			fmt.Sprintf("pre- and post-images expire after %d s: a longer outage can cost a full snapshot, "+
				"and events their documents", seconds),
			`db.adminCommand({setClusterParameter: {changeStreamOptions: {preAndPostImages: {expireAfterSeconds: "off"}}}})`)
	}
}
