// The call tree. A node finds its children when they are first asked for, so drawing costs what
// is wide enough to see, however large the profile.

import { Tally } from './selection.js';

/** @import { SampleRecord } from './profile.js' */
/** @import { SampleSelection } from './selection.js' */
/** @import { Judge } from './change.js' */

export class CallNode {
  tally = new Tally();
  /** As shares of the whole. */
  left = 0;
  width = 1;
  /** @type {SampleRecord[]} */
  records = [];
  /** @type {CallNode[] | undefined} */
  children = undefined;
  /** Of the frames that it stands for, that of its heaviest record. */
  frame = -1;
  frameWeight = -1;

  /**
   * @param {CallNode | undefined} parent
   * @param {number} id of its function; -1 for the root
   */
  constructor(parent, id) {
    this.parent = parent;
    this.id = id;
    /** @type {number} */
    this.level = parent ? parent.level + 1 : 0;
  }

  /** The nodes from the root down to this one. */
  lineage() {
    const nodes = [];
    for (let node = /** @type {CallNode | undefined} */ (this); node; node = node.parent)
      nodes.push(node);
    return nodes.reverse();
  }

  /** The functions that lead here from the root. */
  path() {
    return this.lineage().slice(1).map((node) => node.id);
  }
}

export class CallTree {
  root = new CallNode(undefined, -1);

  /**
   * @param {SampleSelection} selection
   * @param {Judge} judge
   * @param {boolean} inverted whether it starts from the leaves
   */
  constructor(selection, judge, inverted) {
    this.selection = selection;
    this.judge = judge;
    this.inverted = inverted;
    this.root.records = selection.records;
    this.root.tally = selection.total;
    /** @type {(CallNode | undefined)[]} by function: the latest child made for it */
    this.latest = new Array(selection.profile.functions.length).fill(undefined);
  }

  /**
   * Widest first.
   * @param {CallNode} node
   */
  childrenOf(node) {
    if (node.children) return node.children;
    const { selection, latest } = this;
    const { profile } = selection;
    const children = [];
    for (const record of node.records) {
      if (node.level > record.root - record.leaf) continue;
      const place = this.inverted ? record.leaf + node.level : record.root - node.level;
      const id = profile.functionAt(place);
      let child = latest[id];
      if (child?.parent !== node) children.push((latest[id] = child = new CallNode(node, id)));
      if (record.weight > child.frameWeight) {
        child.frame = profile.stacks[place];
        child.frameWeight = record.weight;
      }
      child.records.push(record);
      child.tally.add(selection, record);
    }
    node.records = [];
    for (const child of children) child.width = this.judge.width(child.tally);
    children.sort((a, b) => b.width - a.width || a.id - b.id);
    let { left } = node;
    for (const child of children) {
      child.left = left;
      left += child.width;
    }
    return (node.children = children);
  }

  /**
   * The width of the samples that match at a node or below it.
   * @param {CallNode} top
   * @param {import('./search.js').Search} search
   */
  matchedWidth(top, search) {
    const { selection, selection: { profile } } = this;
    const step = this.inverted ? 1 : -1;
    const tally = new Tally();
    let width = 0;
    for (let pending = [top], node; (node = pending.pop()); ) {
      if (search.functions[node.id]) {
        width += node.width;
        continue;
      }
      for (const child of node.children ?? []) pending.push(child);
      for (const record of node.records) {
        if (!search.records[record.index]) continue;
        const isWithin = (/** @type {number} */ at) => at >= record.leaf && at <= record.root;
        let place = (this.inverted ? record.leaf : record.root) + step * node.level;
        while (isWithin(place) && !search.functions[profile.functionAt(place)]) place += step;
        if (isWithin(place)) tally.add(selection, record);
      }
    }
    return width + this.judge.width(tally);
  }

  /**
   * The node at the end of a path, or as far along it as the tree goes.
   * @param {number[]} path
   */
  find(path) {
    let node = this.root;
    for (const id of path) {
      const child = this.childrenOf(node).find((candidate) => candidate.id === id);
      if (!child) break;
      node = child;
    }
    return node;
  }
}
