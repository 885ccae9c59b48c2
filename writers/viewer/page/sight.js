// Work that is done only for what is in sight, so that a page of 5,000 charts stays quick.

/** @typedef {{ enter(): void, leave(): void }} Watcher */

/** @type {WeakMap<Element, Watcher>} */
const watchers = new WeakMap();
/** @type {Set<Watcher>} */
const inSight = new Set();

const observer = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) {
      const watcher = watchers.get(target);
      if (watcher && isIntersecting) {
        inSight.add(watcher);
        watcher.enter();
      } else if (watcher && inSight.delete(watcher)) watcher.leave();
    }
  },
  { rootMargin: "150px" },
);

/**
 * @param {Element} element
 * @param {Watcher} watcher
 */
export function whenInSight(element, watcher) {
  watchers.set(element, watcher);
  observer.observe(element);
}

/** Call `enter` again for all that is in sight. */
export function revisit() {
  for (const watcher of inSight) watcher.enter();
}
