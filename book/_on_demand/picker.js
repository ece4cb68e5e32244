// A text box that suggests names as part of one is typed: "llama 70" finds Llama-3.3-70B.
(() => {
  "use strict";

  const MOST = 400;
  const plain = (text) => text.toLowerCase().replace(/[^a-z0-9.]/g, "");

  function matching(names, typed) {
    const words = typed.split(/[\s/]+/).map(plain).filter(Boolean);
    const found = names.filter((name) => words.every((word) => plain(name).includes(word)));
    const asTyped = (name) => typed.toLowerCase().split(/\s+/).every((word) => name.toLowerCase().includes(word));
    const rank = (name) => (plain(name) === plain(typed) ? 0 : 4 - asTyped(name) - plain(name).startsWith(words[0] ?? "") - plain(name).includes(plain(typed)));
    return found.sort((a, b) => rank(a) - rank(b) || a.localeCompare(b, "en", { numeric: true })).slice(0, MOST);
  }

  tps.Picker = class {
    constructor(input, names, onPick) {
      Object.assign(this, { input, names, onPick });
      this.list = Object.assign(document.createElement("ul"), { className: "tps-picker", id: `${input.id}-list`, role: "listbox", hidden: true, tabIndex: -1 });
      input.after(this.list);
      Object.assign(input, { role: "combobox", ariaAutoComplete: "list", ariaExpanded: "false" });
      input.setAttribute("aria-controls", this.list.id);
      input.addEventListener("input", () => this.open(this.typed));
      input.addEventListener("click", () => this.open(""));
      input.addEventListener("blur", () => this.close());
      input.addEventListener("keydown", (event) => this.onKey(event));
      // The box keeps the focus, so that half a name is not asked about.
      this.list.onmousedown = (event) => event.preventDefault();
      this.list.onclick = ({ target }) => target.role === "option" && this.pick(target.textContent);
    }

    // In a list of names, the last is the one being typed.
    get parts() {
      return "several" in this.input.dataset ? this.input.value.split(",").map((part) => part.trim()) : [this.input.value];
    }

    get typed() {
      return this.parts.at(-1);
    }

    // Whether the reader is on the way to one of the suggestions.
    get choosing() {
      return !this.list.hidden && this.input.value.trim() !== "" && !this.names.some((name) => plain(name) === plain(this.typed));
    }

    open(typed) {
      const found = matching(this.names, typed);
      const complete = found.length === 1 && plain(found[0]) === plain(typed);
      this.list.replaceChildren(...found.map((name, place) => Object.assign(tps.element("li", name), { role: "option", id: `${this.list.id}-${place}` })));
      this.list.hidden = !found.length || complete;
      this.input.ariaExpanded = `${!this.list.hidden}`;
      this.select(found.length === 1 && !complete ? 0 : -1);
    }

    close() {
      this.list.hidden = true;
      this.input.ariaExpanded = "false";
    }

    select(place) {
      this.place = place;
      [...this.list.children].forEach((option, each) => (option.ariaSelected = `${each === place}`));
      this.input.setAttribute("aria-activedescendant", this.list.children[place]?.id ?? "");
      this.list.children[place]?.scrollIntoView({ block: "nearest" });
    }

    pick(name) {
      this.input.value = [...this.parts.slice(0, -1), name].join(",");
      this.close();
      this.onPick();
    }

    onKey(event) {
      const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
      if (step) {
        event.preventDefault();
        if (this.list.hidden) this.open("");
        this.select((Math.max(this.place, -(step > 0)) + step + this.list.children.length) % this.list.children.length);
      } else if (event.key === "Enter" && !this.list.hidden && this.place >= 0) {
        event.preventDefault();
        this.pick(this.list.children[this.place].textContent);
      } else if (["Enter", "Escape"].includes(event.key)) {
        this.close();
      }
    }
  };
})();
