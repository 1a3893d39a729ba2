// Names and labels are the user's, so they reach the page only as text.
const dialog = document.querySelector("dialog");

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function picture(run, index) {
  const { url, name, label, colour } = run.images[index];
  const image = element("img", { src: url, alt: name, title: label ? `${name} (${label})` : name });
  image.style.borderColor = colour;
  return opening(image, run, index);
}

function opening(image, run, index) {
  image.tabIndex = 0;
  image.onclick = () => show(run, index);
  image.onkeyup = (event) => event.key === "Enter" && show(run, index);
  return image;
}

function show(run, index) {
  const { url, name, label } = run.images[index];
  const sides = Object.entries(run.neighbours).map(([title, nearest]) =>
    element("section", {},
      element("h3", {}, title),
      element("div", { className: "grid" }, ...nearest[index].map((i) => picture(run, i)))));
  const own = element("section", {},
    element("h3", {}, label || "No label"),
    element("img", { src: url, alt: name, className: "large" }),
    element("p", {}, name));
  dialog.querySelector(".columns").replaceChildren(own, ...sides);
  if (!dialog.open) dialog.showModal();
}

for (const section of document.querySelectorAll(".run:has(script)")) {
  const run = JSON.parse(section.querySelector("script").textContent);
  for (const place of section.querySelectorAll("[data-image]")) {
    place.replaceWith(picture(run, Number(place.dataset.image)));
  }
  const [frame, map] = section.querySelectorAll(".frame, .map");
  const points = run.places.map(([x, y], index) => {
    const point = picture(run, index);
    Object.assign(point.style, { left: `${x}%`, top: `${y}%` });
    return point;
  });
  map.append(...points);

  section.querySelector("input").oninput = ({ target }) => {
    const before = map.offsetWidth;
    map.style.setProperty("--zoom", 2 ** target.value);
    const growth = map.offsetWidth / before, half = frame.clientWidth / 2;
    frame.scrollTo(...frame.centre.map((at) => at * growth - half));
    frame.onscroll();
  };
  frame.onscroll = () => {
    frame.centre = [frame.scrollLeft, frame.scrollTop].map((at) => at + frame.clientWidth / 2);
  };
  frame.onscroll();

  section.querySelector("select").onchange = ({ target }) => {
    const wanted = run.classes[target.selectedIndex - 1];
    points.forEach((point, i) => (point.hidden = wanted !== undefined && run.images[i].label !== wanted));
  };
}
dialog.onclick = ({ target }) => target === dialog && dialog.close();
